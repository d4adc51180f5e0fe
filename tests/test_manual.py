"""The manual's commands and snippets run in a folder with small stand-ins for the user's files."""

import re
import runpy
import shlex
import subprocess
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper, save

import tuner
from tests.commands import tuner as command
from tuner.sweep.settings import Settings

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = [page for page in PAGES if "tutorial" not in page.name]  # test_tutorials.py runs the others
SHORT = ["--device=cpu", "--time=0.01s", "--cooldown=0"]  # one configuration
# What each page's Python must leave behind. A window of ones over ones adds up to its number of elements.
RESULTS = {
    "README.md": lambda left: np.allclose(left.y[0, 1:-1, 1:-1], 9 * 16, rtol=1e-4),
    "architecture.md": lambda left: len(left.plan.run) == 3,
    "models.md": lambda left: (
        left.model.dtype == "f16" and np.allclose([left.model(left.x + 1), left.y.get()], 27)
    ),
    "onnxruntime.md": lambda left: left.y.shape == (1, 4, 6, 6) and left.ours,
    "reports.md": lambda left: left.select_method(left.layer) == "winograd",
    "trials.md": lambda left: left.conv.choice.params == left.study.best_params,
    "tuning-your-model.md": lambda left: left.table.lookup(left.layers[0]).source == "measured",
    "using-the-table.md": lambda left: np.allclose(left.out.get()[0, 1:-1, 1:-1], 9 * 64, rtol=1e-4),
    "your-kernels.md": lambda left: [method.name for method in left.METHODS] == ["mine"],
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("manual")
    graph = helper.make_graph(
        [helper.make_node("Conv", ["image", "w"], ["y"])],
        "net",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, 8, 8])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.ones((4, 3, 3, 3), np.float32), "w")],
    )
    save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8),
        path / "model.onnx",
    )
    (path / "layers.csv").write_text("height,width,in_channels,out_channels,kernel\n8,8,4,4,3\n")
    (path / "mine.py").write_text(blocks(ROOT / "docs" / "your-kernels.md", "python")[0])
    (path / "run.log").write_text("MIOpenDriver conv -n 1 -c 4 -H 8 -W 8 -k 4 -F 1\n")
    for args in (
        ["sweep", "layers.csv", *SHORT],
        ["export", "-otable.json"],
        ["export", "--format=python", "-otable.py"],
    ):
        assert command(*args, cwd=path).returncode == 0
    return path


@pytest.mark.parametrize(
    "page", [page for page in REFERENCE if blocks(page, "sh")], ids=lambda page: page.name
)
def test_commands(folder, page):
    lines = [shlex.split(line, comments=True) for block in blocks(page, "sh") for line in block.splitlines()]
    for args in (line[1:] for line in lines if line[0] == "tuner"):
        extra = {"sweep": SHORT, "check": ["--max-slowdown=1000"]}.get(args[0], [])
        done = command(*args, *extra, cwd=folder)
        unfinished = args[0] == "sweep" and "with a winner" in done.stdout  # exit 1, as it was cut short
        assert done.returncode == 0 or unfinished, (args, done.stderr)


@pytest.mark.parametrize(
    "page", [page for page in REFERENCE if blocks(page, "python")], ids=lambda page: page.name
)
def test_python(folder, page, monkeypatch, capsys):
    code, names = "\n".join(blocks(page, "python")), {}
    if "import torch" in code:
        names["module"] = pytest.importorskip("torch").nn.Conv2d(3, 2, 1)
        read = tuner.read_layers
        monkeypatch.setattr(tuner, "read_layers", lambda *_, **__: read("model.onnx"))
    monkeypatch.setattr(Settings, "trial_cap", 1)
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    (folder / "snippet.py").write_text(code)
    with warnings.catch_warnings(action="ignore"):
        left = SimpleNamespace(**runpy.run_path("snippet.py", names))
    sys.modules.pop("table", None)
    assert RESULTS[page.name](left)
    assert set(re.findall(r"^print\(.*\)  # (.*)", code, re.MULTILINE)) <= set(
        capsys.readouterr().out.splitlines()
    )


def test_c_and_csv(folder):
    (snippet,) = blocks(ROOT / "docs" / "using-the-table.md", "c")
    include, body = snippet.split("\n", 1)
    (folder / "snippet.c").write_text(
        f"{include}\nint main(void) {{{body} return method == TUNER_NO_METHOD || entry || !count; }}"
    )
    assert command("export", "--format=c", "-o", "table.h", cwd=folder).returncode == 0
    subprocess.run("cc -std=c99 snippet.c -o snippet && ./snippet", shell=True, cwd=folder, check=True)
    for page, args in (
        ("tuning-your-model.md", ["layers"]),
        ("your-kernels.md", ["import", "--db=imported.db"]),
    ):
        (folder / "snippet.csv").write_text(blocks(ROOT / "docs" / page, "csv")[0])
        assert command(*args, "snippet.csv", cwd=folder).returncode == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
