"""`tuner export --remote` ships only plans that have passed on the other machine."""

import json
import os

import pytest

from tests.device.remote.servers import Board
from tests.model.test_checking import FUSED, block
from tests.runtime.native import quick_cpu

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
