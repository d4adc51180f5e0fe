"""`tuner export --format bundle`, and the C++ example on what it writes."""

import json
import os
import re
import runpy
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from tests.commands import tuner
from tests.runtime.native import compiled, needed, opencl_environment, quick_cpu
from tests.sweep.sabotage import inserted, sabotage
from tests.test_manual import blocks
from tuner import DeviceError, InputError, Layer, Table, read_layers
from tuner.db.store import Store
from tuner.device.export_check import checked_on_device
from tuner.kernels.core.network import Network
from tuner.kernels.core.target import Target
from tuner.reports.exports.bundle import write_bundle
from tuner.reports.exports.export import export_bundle, export_text
from tuner.results.devices import Scope
from tuner.runtime import bundle
from tuner.sweep.settings import Settings
from tuner.tuning import sweep

pytestmark = pytest.mark.slow
EXAMPLE = Path(__file__).parents[2] / "examples" / "srgan_block"
HOSTILE = '"*/ ${x}\n#error \0 ;) \udc80'


@pytest.fixture(scope="module")
def db(tmp_path_factory, own_folders):
    path = tmp_path_factory.mktemp("bundle") / "a.db"
    block = read_layers(EXAMPLE / "layers.csv")
    networks = [Network("block", tuple(block)), Network("half", (replace(block[1], name="again"),))]
    with Store(path, create=True) as store:
        settings = Settings(methods=("winograd",), trials=1, jobs=1, cooldown_s=0)
        sweep(networks, quick_cpu(), store, settings, progress=False)
    return path


def listed(folder):
    layers = json.loads((folder / "manifest.json").read_text())["layers"]
    return [(one["names"], one["source"], one["checked"], one["time_us"] is not None) for one in layers]


def test_the_example_chains_two_layers_and_matches_the_reference(db, tmp_path, monkeypatch):
    cmake, environment = needed("cmake", "cmake"), opencl_environment()
    if not Path("/usr/include/CL/cl.h").exists():
        pytest.skip("OpenCL's headers are not installed (the package opencl-c-headers)")
    monkeypatch.chdir(tmp_path)
    done = tuner("export", "--format=bundle", "--db", db, "-o", "my bundle", "mb1ic64ih20oc64kh3ph1")
    assert "1 plan never measured" in done.stderr
    assert "not checked" not in done.stderr
    assert listed(tmp_path / "my bundle") == [
        (["conv1"], "measured", True, True),
        (["conv2", "again"], "measured", True, True),
        ([], "predicted", True, False),
    ]
    runpy.run_path(EXAMPLE / "make_data.py")
    library = (
        f"-DOpenCL_LIBRARY={environment.pop('TUNER_OPENCL_LIBRARY')}"  # the runtime must find it by itself
    )
    strict = "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"
    subprocess.run(
        [cmake, "-S", EXAMPLE, "-Bbuild", f"-DBUNDLE={tmp_path}/my bundle", library, strict], check=True
    )
    subprocess.run([cmake, "--build", "build"], check=True)

    command = ["build/srgan_block", "my bundle/plans.bin", "weights.bin", "input.bin", "expected.bin"]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("conv1: winograd\nconv2: winograd\n")
    assert 0 < float(done.stdout.split()[-1]) < 5e-5


def test_the_command_checks_a_predicted_plan(db, tmp_path):
    done = tuner("export", "--format=bundle", "--db", db, "-o", tmp_path, "mb1ic64ih20oc64kh3ph1")
    assert (
        done.stderr
        == "warning: 1 plan never measured, though checked on the device; manifest.json says which\n"
    )
    assert listed(tmp_path)[-1] == ([], "predicted", True, False)


@pytest.mark.parametrize("change", [{"name": "another"}, {"driver": "0.1"}])
def test_without_the_device_only_winners_are_bundled(cpu, tmp_path, change):
    target, layer = replace(cpu.target, **change), Layer(4, 4, 2, 2, 1)
    with pytest.raises(InputError, match=f"with driver {re.escape(target.driver)}; .* --remote"):
        write_bundle(Table(target), [layer], tmp_path, checked_on_device)
    assert not list(tmp_path.iterdir())
    stale = replace(Table(target).lookup(layer), source="measured", stale=True)
    with pytest.warns(UserWarning, match="1 plan not checked"):
        write_bundle(Table(target, measured={layer: [stale]}), [layer], tmp_path, checked_on_device)
    assert listed(tmp_path) == [([], "measured", False, False)]


@pytest.mark.filterwarnings("ignore:.*never measured")
def test_a_wrong_plan_gives_way_within_the_tables_methods_or_stops_the_export(cpu, tmp_path, monkeypatch):
    layers = [Layer(7, 8, 4, 8, 3)]
    sabotage(monkeypatch, "direct", lambda plan, _: inserted(plan, "return;"))
    with pytest.warns(UserWarning, match="passing over the default choice .* direct: "):
        write_bundle(Table(cpu.target, methods=("direct", "gemm")), layers, tmp_path, checked_on_device)
        with pytest.raises(DeviceError, match="cannot run 7x8x4->8"):
            write_bundle(Table(cpu.target, methods=("direct",)), layers, tmp_path / "new", checked_on_device)
    (entry,) = json.loads((tmp_path / "manifest.json").read_text())["layers"]
    assert (entry["method"], entry["checked"]) == ("gemm", True)
    assert not (tmp_path / "new").exists()


def test_a_set_narrows_it_and_the_same_results_give_the_same_bytes(db, tmp_path):
    contents = []
    for _ in range(2):
        export_bundle(db, Scope(sets=["half"]), [], tmp_path)
        contents.append({path.name: path.read_bytes() for path in tmp_path.iterdir()})
    assert contents[0] == contents[1]
    assert sorted(contents[0]) == [
        "CMakeLists.txt",
        "manifest.json",
        "plans.bin",
        "tuner_runtime.c",
        "tuner_runtime.h",
    ]
    assert listed(tmp_path) == [(["again"], "measured", True, True)]


@pytest.mark.filterwarnings("ignore:1 plan")
def test_names_reach_no_source_file(tmp_path):
    for folder, name in (("plain", "a"), ("hostile", HOSTILE)):
        write_bundle(Table(Target(name=name)), [Layer(4, 4, 2, 2, 1, name=name)], tmp_path / folder)
    assert listed(tmp_path / "hostile") == [([HOSTILE], "default", False, False)]
    for name in ("CMakeLists.txt", "tuner_runtime.c", "tuner_runtime.h"):
        assert (tmp_path / "plain" / name).read_bytes() == (tmp_path / "hostile" / name).read_bytes()


@pytest.mark.filterwarnings("ignore:1 plan")
def test_a_refused_export_leaves_the_folder_as_it_was(tmp_path, monkeypatch):
    layers = [Layer(4, 4, 2, 2, 1)]
    (tmp_path / "CMakeLists.txt").write_text("mine")
    with pytest.raises(InputError, match="of its own"):
        write_bundle(Table(), layers, tmp_path)
    with pytest.raises(InputError, match="is not a folder"):
        write_bundle(Table(), layers, tmp_path / "CMakeLists.txt")
    monkeypatch.setattr(bundle, "MAX_BYTES", 5000)
    with pytest.raises(InputError, match="past a bundle's limit"):
        write_bundle(Table(), layers, tmp_path / "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"CMakeLists.txt": "mine"}


def test_options_that_cannot_apply_are_refused(db):
    for args, words in {("--format=bundle",): "with -o", ("srgan",): "go with --format bundle"}.items():
        done = tuner("export", "--db", db, *args)
        assert (done.returncode, words in done.stderr) == (2, True)


def test_the_manuals_snippets_compile_beside_an_exported_table(db, tmp_path):
    snippets = [one.split("\n", 1) for one in blocks(EXAMPLE.parents[1] / "docs" / "runtime.md", "c")]
    (include,), body = {one[0] for one in snippets}, "".join(f"{{{one[1]}}}" for one in snippets)
    (tmp_path / "table.h").write_text(export_text(db, Scope(), "c"))
    given = "struct _cl_command_queue *queue, struct _cl_mem *input, struct _cl_mem *output, float *weights"
    (tmp_path / "a.c").write_text(
        f'#include <stdio.h>\n#include "table.h"\n{include}\nvoid f({given}) {{{body}}}\n'
    )
    compiled(tmp_path / "a.c", tmp_path / "a.o", "-c", "-Wno-conversion")
