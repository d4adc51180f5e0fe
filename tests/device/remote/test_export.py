"""`tuner export --remote` ships only plans that have passed on the other machine."""

import json
import os

import pytest

from tests.device.remote.servers import Board
from tests.model.graphs import Net
from tests.model.test_checking import FUSED, block
from tests.runtime.conftest import harness  # noqa: F401
from tests.runtime.native import opencl_environment, quick_cpu
from tests.runtime.test_binaries import binary_count, cpu_of, first_start

pytestmark = pytest.mark.slow
BUNDLE = ("--format=bundle", "-o.", "--remote=ssh:board")


def exported(tuner, folder, *args):
    tuner("export", *args, *BUNDLE, "--device", quick_cpu().target.name)
    return json.loads((folder / "manifest.json").read_text()), (folder / "plans.bin").read_bytes()


def test_a_sound_model_keeps_its_fused_kernels(board, tuner, tmp_path, monkeypatch, recwarn):
    monkeypatch.setenv("TUNER_CACHE", str(tmp_path / "cache"))
    block(tmp_path)
    manifest, plans = exported(tuner, tmp_path, "net.onnx", "--whole", "--dtype=f32", "--dtype=f16")
    assert [one["checked"] for one in manifest["models"]] == [True, True]
    assert FUSED.encode() in plans
    assert not any("plainer" in str(one.message) for one in recwarn)


@pytest.mark.parametrize("code", ["1 + ", "0x7fffffffffffL + "])
def test_what_the_other_machines_driver_gets_wrong_is_not_shipped(
    miscompiler, tuner, tmp_path, monkeypatch, code
):
    (tmp_path / "board").mkdir()
    board = Board(tmp_path / "board", miscompiler(FUSED.strip(), "float *)out + ", code))
    monkeypatch.setenv("PATH", f"{board.bin}:{os.environ['PATH']}")
    monkeypatch.setenv("TUNER_CACHE", str(tmp_path / "cache"))
    block(tmp_path)
    try:
        manifest, plans = exported(tuner, tmp_path, "net.onnx", "--whole")
    finally:
        board.close()
    assert manifest["models"][0]["checked"]
    assert FUSED.encode() not in plans


def test_a_layer_that_no_sweep_measured_is_checked_there(board, tuner, tmp_path):
    (tmp_path / "layers.csv").write_text("height,width,in_channels,out_channels,kernel\n6,6,4,4,3\n")
    device = quick_cpu().target.name
    tuner("sweep", "layers.csv", "--remote=ssh:board", "--trials=1", "--method=direct", "--device", device)
    manifest, _ = exported(tuner, tmp_path, "layers.csv", "--dtype=f16")
    assert sorted((one["source"] == "measured", one["checked"]) for one in manifest["layers"]) == [
        (False, True),
        (True, True),
    ]


@pytest.mark.parametrize("platform", ["Intel", "Portable"])
def test_the_binaries_come_from_the_other_machine(harness, tuner, tmp_path, monkeypatch, platform):  # noqa: F811
    target, net, private = cpu_of(platform).target, Net(), tmp_path / "private-user"
    private.mkdir()
    board = Board(private, opencl_environment() | {"POCL_CACHE_DIR": str(private / "pocl")})
    path = net.save(tmp_path, net.conv(net.input(1, 4, 6, 6), 4))
    try:
        with monkeypatch.context() as patch:
            patch.setenv("PATH", f"{board.bin}:{os.environ['PATH']}")
            patch.setenv("TUNER_CACHE", str(tmp_path / "cache"))
            patch.setenv("TUNER_OPENCL_LIBRARY", "this machine has none")
            tuner("export", path, "--whole", *BUNDLE, "--device", target.platform)
    finally:
        board.close()
    assert b"private-user" not in (tmp_path / "plans.bin").read_bytes()
    net.feed["x"].tofile(tmp_path / "0.input0")
    seen = first_start(harness, "models", tmp_path, target)
    assert "source" not in seen
    assert len(seen) == binary_count(tmp_path)
