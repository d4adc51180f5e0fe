import json

import pytest

from tests.db.synthetic import COMMON, add_round
from tests.model.graphs import Net

HEADER = "name,height,width,in_channels,out_channels,kernel,stride,pad\n"


@pytest.fixture(autouse=True)
def layers_csv(tmp_path):
    rows = "plain,56,56,64,64,3,1,1\nstrided,56,56,64,64,3,2,1\nhuge,1080,1920,64,3,9,1,4\n"
    (tmp_path / "layers.csv").write_text(HEADER + rows)


def explained(tuner, *flags):
    found = json.loads(tuner("explain", "layers.csv", "--format", "json", *flags).out)["layers"]
    return {one["name"]: one | {"methods": {m["method"]: m for m in one["methods"]}} for one in found}


def test_explain_gives_stages_and_refusals_with_no_database(tuner, tmp_path):
    found = explained(tuner, "--target", "G78")
    gemm = found["plain"]["methods"]["gemm"]
    runs = [stage for stage in gemm["stages"] if not stage["once"]]
    assert list(runs[0]["writes"].values()) == [[1, 56 * 56, 3 * 3 * 64]]
    assert runs[-1]["writes"] == {"output": [1, 56, 56, 64]}
    assert gemm["workspace_bytes"] >= 56 * 56 * 576 * 4
    assert sum(stage["operations"] for stage in runs) == gemm["operations"] == 2 * 56 * 56 * 576 * 64
    refused = found["strided"]["methods"]["winograd"]
    assert (refused["applies"], refused["status"]) == (False, "not-applicable")
    assert "stride" in refused["reason"]
    assert found["huge"]["methods"]["gemm"]["status"] == "too-large"
    assert list(found["huge"]["acl"].values()) == ["direct", "direct", "indirect"]
    assert not (tmp_path / "tuner.db").exists()
    assert "no database" in tuner("explain", "layers.csv", "--db", "tuner.db", code=2).err


def test_explain_adds_what_was_measured(store, tuner):
    add_round(store, COMMON, {"direct": 8.0, "winograd": 3.0})
    found = explained(tuner)
    measured = [(row["method"], row["time_us"], row["best"]) for row in found["plain"]["measured"]]
    assert measured == [("direct", 8.0, False), ("winograd", 3.0, True)]
    assert found["strided"]["measured"] == []
    text = tuner("explain", "layers.csv").out
    assert "winograd 3.00 ok, winner" in " ".join(text.split())
    assert max(map(len, text.splitlines())) <= 100


def test_validate_fails_only_when_a_named_method_refuses(tuner):
    assert tuner("validate", "layers.csv").out.count("\n") == 15
    tuner("validate", "layers.csv", "--method", "direct")
    plain, strided, _ = tuner("validate", "layers.csv", "--method", "winograd", code=1).out.splitlines()
    assert plain == "plain: winograd: ok"
    assert strided.startswith("strided: winograd: refused at ")
    assert "unknown method" in tuner("validate", "layers.csv", "--method", "magic", code=2).err
    assert "name a built-in set" in tuner("validate", code=2).err


def test_many_layers_get_a_line_each_until_some_are_asked_for(store, tuner):
    add_round(store, COMMON, {"direct": 8.0, "winograd": 3.0})
    text = tuner("explain", "resnet50").out
    assert len(text.splitlines()) < 35
    assert "layer1.0.conv2 all winograd winograd" in " ".join(text.split())
    assert "layer1.0.conv3 all but winograd, fft gemm" in " ".join(text.split())
    text = tuner("explain", "resnet50", "--layer", "layer1.0.conv2").out
    assert text.count("parameters, or why not") == 1
    assert "56x56x64->64 k3x3" in text
    assert list(explained(tuner, "--top", "2")) == ["huge", "plain"]
    assert "no layer has 'nope'" in tuner("explain", "resnet50", "--layer", "nope", code=2).err


def test_a_stage_that_runs_in_passes_is_listed_once(tuner):
    lines = tuner("explain", "layers.csv", "--layer", "huge", "--method", "fft").out.splitlines()
    (line,) = (line for line in lines if line.split()[:2] == ["fft", "input"])
    assert "times)" in line


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("explain", "the model leaves its input size open; add --input x=1x?x8"),
        ("sweep", "the model leaves its input size open; add --input x=1x?x8"),
        ("explain --input x=1x8", "x has 3 axes"),
        ("sweep --input y=1x4x8", "--input must name one of x"),
        ("sweep --input x=1x4x8 --layout nchw", "a whole model runs in NHWC"),
        ("explain --input x=1x4x8 --top 1", "no convolution to tune as a layer; `tuner explain MODEL`"),
        ("validate --input x=1x4x8", "no convolution to tune as a layer; `tuner explain MODEL`"),
    ],
)
def test_a_model_without_convolutions_is_refused_for_the_true_cause(tuner, tmp_path, command, cause):
    net = Net()
    net.save(tmp_path, net.add("MatMul", net.input(1, 4, 8), net.weights(8, 8)), open_axes=[1])
    assert f"error: net.onnx: {cause}" in " ".join(tuner(*command.split(), "net.onnx", code=2).err.split())


def test_a_model_whose_convolutions_are_all_left_out_is_not_said_to_have_none(tuner, tmp_path):
    net = Net()
    net.save(tmp_path, net.add("ConvTranspose", net.input(1, 2, 4, 4), net.weights(2, 2, 3, 3)))
    error = " ".join(tuner("validate", "net.onnx", code=2).err.split())
    assert "net.onnx: no convolution to tune as a layer;" in error
    assert "left out as a transposed convolution" in error
