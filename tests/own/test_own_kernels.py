"""Users' kernels, tuned and run on a real OpenCL runtime."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.own.kernels import before_the_store, plain, reordering, two_launches
from tests.runtime.native import quick_cpu
from tuner import Convolution, DeviceError, InputError, Layer, NotApplicable, Table, read_trials, tune
from tuner.device.opencl.checker import require_right
from tuner.device.opencl.shared import shared_executor
from tuner.kernels.core.limits import Limits
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.registry import _OWN
from tuner.kernels.methods.spaces import make_space

pytestmark = pytest.mark.slow
LAYER, SOURCE = Layer(6, 6, 4, 4, 3, padding=1), "mb1ic4ih6oc4kh3ph1"
FILE = """
from tests.own.kernels import before_the_store, plain

METHODS = [plain(source=before_the_store({code!r}))]
"""


@pytest.fixture
def device():
    return quick_cpu().target.platform


@pytest.mark.parametrize(
    ("make", "layer"),
    [
        (plain, Layer(7, 5, 3, 5, (3, 2), batch=2, stride=(2, 1), padding=(1, 0, 2, 1), activation="relu6")),
        (plain, Layer(5, 6, 3, 5, 3, layout="nchw", dtype="f16", bias=True, activation="prelu")),
        (reordering, Layer(5, 6, 3, 6, (2, 3), bias=True, activation="leaky_relu")),
        (two_launches, Layer(4, 5, 7, 3, 1, bias=True, activation="relu6")),
    ],
)
def test_each_kind_of_method_matches_the_reference(device, make, layer):
    executor, name = shared_executor(device, None), make().name
    plan = make_plan(layer, name, make_space(layer, name, executor.target).default, executor.target)
    require_right(executor, layer, plan, Limits(), name, whole=True)
    assert [one.kernel for one in plan.run][1:] == ["add" if make is two_launches else "activate"]


def test_a_kernel_that_is_wrong_crashes_or_hangs_is_recorded_and_never_wins(device, tmp_path):
    faults = {
        "border": ("if (x == OUT_WIDTH - 1 && y == 0 && k == 1) sum = 0;", "wrong"),
        "clobber": ("if (at == 143) ((__global float *)input)[0] += 1;", "wrong"),
        "crash": ("((__global volatile float *)output)[(1L << 40) + at] = sum;", "crash"),
        "hang": ("while (((__global volatile float *)input)[0] < 1e9f) {}", "timeout"),
        "typo": ("sum += undeclared;", "build-error"),
    }
    broken = [plain(name, source=before_the_store(code), parameters={}) for name, (code, _) in faults.items()]
    slow = plain(source=before_the_store("for (volatile int i = 0; i < 9999; i++) {}"), parameters={})
    db = tmp_path / "a.db"
    table = tune([LAYER], methods=[*broken, slow], db=db, device=device, deadline=4, cooldown=0)
    assert [choice.method for choice in table.measured[LAYER]] == ["mine"]
    statuses = dict(read_trials(db)[["method", "status"]].values)
    assert statuses == {name: status for name, (_, status) in faults.items()} | {"mine": "ok"}
    assert table.own["border"].applies == ()


def test_a_build_error_names_the_users_file_and_line(tuner, tmp_path, device):
    code = "__kernel void conv(__global float *y) {\n    y[0] = nothing;\n}\n"
    (tmp_path / "beside.cl").write_text(f"// A title\n{code.replace('0', '1')}")
    (tmp_path / "mine.py").write_text(
        "from pathlib import Path\nfrom tuner import KernelMethod\n"
        f'sources = {{"inline": """\n{code}""", "read": Path("beside.cl").read_text()}}\n'
        'METHODS = [KernelMethod(n, s, "conv", launch=lambda *_: (1, 1)) for n, s in sources.items()]\n'
    )
    tuner("sweep", SOURCE, "--method", "mine.py", "--device", device, code=1)
    messages = dict(read_trials("tuner.db")[["method", "message"]].values)
    assert "mine.py:5:" in messages["inline"]
    assert "beside.cl:3:" in messages["read"]
    (tmp_path / "mine.py").write_text("import tuner\n\nMETHODS = [tuner.KernelMethod()]")
    assert "mine.py:3: TypeError" in tuner("sweep", SOURCE, "--method", "mine.py", code=2).err


def test_results_outlive_their_file_and_notice_an_edit(tuner, tmp_path, device):
    def in_a_new_process(*args, **expected):
        _OWN.clear()
        return tuner(*args, **expected)

    file, sweep = tmp_path / "mine.py", ("sweep", SOURCE, "--device", device, "--trials=2", "--cooldown=0")
    file.write_text(FILE.format(code=""))
    tuner(*sweep, "--method", "mine.py")
    assert "0 new" in in_a_new_process(*sweep, "--method", "mine.py").err
    for command in (["check"], ["source", SOURCE], ["export", "--format=bundle", "-obundle"]):
        assert "add `--method mine.py`" in in_a_new_process(*command, code=2).err
    tuner("export", "--format=bundle", "-obundle", "--method=mine.py")
    assert json.loads(Path("bundle/manifest.json").read_text())["layers"][0]["checked"]
    assert "/* before" not in tuner("source", SOURCE).out
    assert "conv(output, input, weights, epilogue)" in tuner("source", SOURCE).out

    # Without the file, a sweep of our methods keeps its result, and reports and exports show it.
    in_a_new_process(*sweep, "--method", "direct")
    rows = json.loads(tuner("report", "--format=json").out)["devices"][0]["results"]
    assert [(row["method"], row["status"], row["stale"]) for row in rows] == [
        ("direct", "ok", False),
        ("mine", "ok", False),
    ]
    assert "mine" in tuner("report", "--format=html").out
    tuner("export", "--method=mine", "-otable.json")
    tuner("export", "--method=mine", "--format=python", "-otable.py")
    table, weights = Table.load("table.json"), np.ones(LAYER.weight_shape, np.float32)
    module = runpy.run_path("table.py")
    assert module["lookup"](None, LAYER).params == table.lookup(LAYER).params
    assert [module["select_method"](None, Layer(20, 20, 8, 8, size)) for size in (3, 5)] == ["mine", None]
    assert table.lookup(Layer(20, 20, 8, 8, 3)).params == table.lookup(LAYER).params
    with pytest.raises(NotApplicable, match="not timed on a layer like"):
        table.lookup(Layer(20, 20, 8, 8, 5))
    with pytest.raises(InputError, match=r"defined in mine\.py"):
        Convolution(LAYER, weights, table=table, device=device)
    runpy.run_path("mine.py")
    conv = Convolution(LAYER, weights, table=table, device=device)
    assert (conv.choice.method, conv.choice.checked) == ("mine", True)
    assert conv(np.ones(LAYER.input_shape, np.float32))[0, 2, 2, 0] == 36

    file.write_text(FILE.format(code="sum += 0.0f;"))
    runpy.run_path("mine.py")
    assert table.lookup(LAYER).stale
    assert "2 new" in tuner(*sweep, "--method", "mine.py").err
    assert list(read_trials("tuner.db").query("method == 'mine'").outdated) == [True, True, False, False]

    # An edit that breaks the kernel takes its earlier result out of the table.
    file.write_text(FILE.format(code="sum = -sum;"))
    assert re.search("mine +wrong", tuner(*sweep, "--method", "mine.py").out)
    file.write_text(FILE.format(code="sum += undeclared;"))
    for more in ([], ["--method=direct", "--trials=3"]):
        assert "mine build-error" in " ".join(tuner(*sweep, "--method", "mine.py", *more).out.split())
        assert [one.method for one in Table.from_db("tuner.db").measured[LAYER]] == ["direct"]


def test_given_parameters_are_checked_and_not_called_measured(device):
    def run(method, **params):
        return Convolution(
            LAYER, np.ones(LAYER.weight_shape, np.float32), method=method, params=params, device=device
        )

    mine = plain(source=before_the_store("if (LX == 1 && at == 77) sum = 0;"))
    choice = run(mine, LX=np.int64(2)).choice
    assert (choice.params, choice.source, choice.time_us) == ({"LX": 2, "LY": 1}, "given", None)
    assert run("winograd", tile="2x2").choice.params["tile"] == "2x2"
    with pytest.raises(DeviceError, match=r"mine fails on .* wrong"):
        run(mine, LX=1)
    for method, params, words in (
        (mine, {"LX": 3}, "LX is 3"),
        (mine, {"LZ": 1}, "LZ. The parameters here are LX, LY"),
        ("winograd", {"form": "fuse"}, "form is 'fuse', not one of .*'fused'"),
        (None, {}, "must name"),
    ):
        with pytest.raises(InputError, match=words):
            run(method, **params)


def test_the_example(tmp_path):
    script = Path(__file__).parents[2] / "examples" / "own_kernel" / "tune_naive.py"
    printed = subprocess.check_output([sys.executable, script, "3"], cwd=tmp_path, text=True)
    assert all(f"\n{method} " in printed for method in ("naive", "direct", "winograd"))
    assert "x the speed of its default" in printed
    assert "TUNER_METHOD_NAIVE, " in (header := (tmp_path / "naive.h").read_text())
    assert '"CHANNELS=' in header
    subprocess.run(["cc", "-std=c99", "-fsyntax-only", "-x", "c", "naive.h"], cwd=tmp_path, check=True)
    assert "Optimization History" in (tmp_path / "trials.html").read_text()
