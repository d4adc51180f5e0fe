"""A bundle carries compiled programs for its own device and driver, and sources for any other case."""

import json
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from tests.conftest import shimmed
from tests.model.graphs import Net
from tests.runtime.native import cpu_runtimes, quick_cpu
from tests.runtime.small_models import SCALE, toy_model
from tests.runtime.test_runtime import assert_right, entry, lay_out
from tuner import DeviceError, Layer, Table
from tuner.device import export_check
from tuner.device.children.binaries import compiled_programs
from tuner.kernels.core.plan import Program
from tuner.kernels.core.target import Target
from tuner.reports.exports.bundle import write_bundle
from tuner.runtime.bundle import bundle_bytes
from tuner.runtime.store import Binaries

pytestmark = pytest.mark.slow


def cpu_of(platform):
    found = (one for one in cpu_runtimes() if platform in one.target.platform)
    return next(found, None) or pytest.skip(f"no runtime of {platform} works here")


def first_start(harness, mode, folder, target, **more):
    """Runs the folder's bundle with empty caches. Returns what each program was made from."""
    empty = Path(tempfile.mkdtemp(dir=folder))
    environment = shimmed("binary_shim.c", empty) | {
        "PROGRAMS_SEEN": str(empty / "seen"),
        "TUNER_CACHE": str(empty / "ours"),
        "POCL_CACHE_DIR": str(empty / "pocl"),
        "POCL_WORK_GROUP_SPECIALIZATION": "1",
    }
    harness(mode, folder, target, **environment | more)
    seen = (empty / "seen").read_text().split()
    if "source" not in seen:  # nor may PoCL have compiled at a launch
        plans, unpacked = (folder / "plans.bin").read_bytes(), list(empty.rglob("pocl/**/*.so"))
        assert bool(unpacked) == ("Portable" in target.platform)
        assert [path for path in unpacked if path.read_bytes() not in plans] == []
    return seen


def binary_count(folder):
    return json.loads((folder / "manifest.json").read_text())["binaries"]


@pytest.mark.parametrize("platform", ["Intel", "Portable"])
def test_a_models_first_start_compiles_nothing(tuner, harness, tmp_path, monkeypatch, platform):
    target, net, private = cpu_of(platform).target, Net(), tmp_path / "private-user"
    private.mkdir()
    for name in ("TUNER_CACHE", "POCL_CACHE_DIR", "TMPDIR"):
        monkeypatch.setenv(name, str(private))
    path, contents = net.save(tmp_path, net.conv(net.add("Relu", net.input(1, 4, 6, 6)), 4)), []
    for _ in range(2):
        tuner("export", path, "--whole", "--format=bundle", "-o.", "--device", target.platform)
        contents.append((tmp_path / "plans.bin").read_bytes())
    assert contents[0] == contents[1]
    assert b"private-user" not in contents[0]
    assert not list(tmp_path.glob("tempfile*"))  # which PoCL leaves in its cache
    net.feed["x"].tofile(tmp_path / "0.input0")
    (expected,) = onnxruntime.InferenceSession(path).run(None, net.feed)

    for specialised in "10":
        seen = first_start(harness, "models", tmp_path, target, POCL_WORK_GROUP_SPECIALIZATION=specialised)
        assert "source" not in seen
        assert len(seen) == binary_count(tmp_path) > 1
        np.testing.assert_allclose(np.fromfile(tmp_path / "0.output0", "f4"), expected.ravel(), atol=1e-5)


def test_pocl_has_code_for_each_shape_in_which_a_program_is_launched(harness, tmp_path):
    device, toys = cpu_of("Portable"), [toy_model(2), toy_model(70_000, 70_000)]
    binaries = compiled_programs(device, [one.plan.plan for one in toys])
    (tmp_path / "plans.bin").write_bytes(bundle_bytes(device.target, [], toys, binaries))
    for number, toy in enumerate(toys):
        np.ones(toy.plan.inputs["x"].shape, np.float32).tofile(tmp_path / f"{number}.input0")
    assert first_start(harness, "models", tmp_path, device.target) == [
        str(len(binaries.by_digest[SCALE.digest]))
    ]


@pytest.mark.filterwarnings("ignore:.*never measured")
def test_a_bundle_of_layers_has_them_where_its_device_is_at_hand(harness, tmp_path, monkeypatch):
    target, layer = quick_cpu().target, Layer(6, 6, 4, 4, 3)
    entries = [entry(layer, "gemm")]
    cases = lay_out(tmp_path, entries)
    winner = Table(target, methods=("gemm",)).lookup(layer)
    winner = replace(winner, source="measured", plan_hash=entries[0].plan.digest)
    table = Table(target, measured={layer: [winner]})
    write_bundle(table, [layer], tmp_path, export_check.checked_on_device)
    assert "source" not in first_start(harness, "run", tmp_path, target)
    assert_right(tmp_path, entries, cases)

    def no_opencl(*_):
        raise DeviceError("no OpenCL device was found")

    for listing in (lambda *_: [], no_opencl):
        monkeypatch.setattr(export_check, "list_devices", listing)
        write_bundle(table, [layer], tmp_path, export_check.checked_on_device)
        assert binary_count(tmp_path) == 0


def test_the_source_serves_wherever_a_binary_cannot(harness, tmp_path):
    device, toy = quick_cpu(), toy_model(2)
    target, binaries = device.target, compiled_programs(device, [toy.plan.plan])
    (binary,) = binaries.by_digest.values()
    sound, size = bundle_bytes(target, [], [toy], binaries), str(len(binary))
    np.ones(2, np.float32).tofile(tmp_path / "0.input0")
    cases = [
        (sound, {}, [size]),
        (sound, {"REFUSE": "create"}, [size, "source"]),
        (sound, {"REFUSE": "build"}, [size, "source"]),
        (sound[:-1] + bytes([sound[-1] ^ 1]), {}, ["source"]),
        (bundle_bytes(replace(target, driver="r1"), [], [toy], binaries), {}, ["source"]),
        (bundle_bytes(target, [], [toy], replace(binaries, compiler="OpenCL 3.0 r1")), {}, ["source"]),
    ]
    for content, environment, expected in cases:
        (tmp_path / "plans.bin").write_bytes(content)
        assert first_start(harness, "models", tmp_path, target, **environment) == expected
        y = np.fromfile(tmp_path / "0.output0", np.float32)
        np.testing.assert_allclose(y, np.prod(list(toy.plan.values.values()), 0)[:2] ** 3, rtol=1e-5)


def test_a_program_that_fails_or_names_a_private_folder_is_left_out():
    plan = toy_model(2).plan.plan
    naming = Program(
        f'__constant char path[] = "{Path.home()}{os.sep}file";\n'
        + SCALE.source.replace("w[get_global_id(0)]", "path[get_global_id(0)]")
    )
    for program, words in ((Program("misspelt;"), "build-error"), (naming, "writes the path")):
        odd = replace(plan, prepare=(), run=(replace(plan.run[0], program=program),))
        with pytest.warns(UserWarning, match=f"1 of 2 programs will be compiled on first load: .*{words}"):
            assert list(compiled_programs(quick_cpu(), [odd, plan]).by_digest) == [SCALE.digest]


def test_binaries_give_way_to_the_weights_at_the_limit(monkeypatch):
    monkeypatch.setattr("tuner.runtime.store.MAX_WEIGHT_BYTES", 80)
    binaries = Binaries("", {"a" * 40: b"too long for the room", "b" * 40: b"short enough"})
    content = bundle_bytes(Target(), [], [toy_model(2)], binaries)
    assert [one in content for one in binaries.by_digest.values()] == [False, True]
