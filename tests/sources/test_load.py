import csv
import io
import os
import subprocess
import sys

import pytest

from tuner import InputError, files, read_layers
from tuner.kernels.core.network import distinct
from tuner.sources import load_networks
from tuner.sources.builtin import SETS, set_path

TABLE = "name,height,width,in_channels,out_channels,kernel,dtype\n{},8,8,3,{},3,f16\n"


def run_layers(*args):
    command = [sys.executable, "-m", "tuner", "layers", *map(str, args)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False)


@pytest.mark.filterwarnings("error")
def test_every_set_file_is_listed_and_loads():
    assert {path.stem for path in set_path("srgan").parent.iterdir()} == set(SETS)
    assert [network.name for network in load_networks(list(SETS))] == list(SETS)


@pytest.mark.parametrize(
    ("spelling", "convolutions", "classifier", "published"),
    [  # multiply-adds of the whole network, in billions, as torchvision's model tables give them
        ("ResNet-50", 53, 2048 * 1000, 4.09),
        ("VGG_16", 13, 25088 * 4096 + 4096 * 4096 + 4096 * 1000, 15.47),
        ("mobilenetv2", 52, 1280 * 1000, 0.30),
        ("Inception v3", 94, 2048 * 1000, 5.71),
    ],
)
def test_networks_have_their_published_cost(spelling, convolutions, classifier, published):
    layers = read_layers(spelling)
    assert sum(layer.count for layer in layers) == convolutions
    products = sum(layer.count * layer.operations for layer in layers) / 2 + classifier
    assert round(products / 1e9, 2) == published


def test_survey_is_distinct_small_and_named_by_network():
    layers = read_layers("survey")
    assert len(set(layers)) == len(layers) > 200
    assert all(layer.name.count("/") == 1 for layer in layers)
    assert len({layer.name.split("/")[0] for layer in layers}) > 30
    assert max(layer.operations for layer in layers) <= 5e9
    assert max(layer.operations // (2 * layer.reduction) for layer in layers) <= 8e6


def test_each_type_and_layout_is_a_network_of_its_own():
    networks = load_networks(["vgg16", "VGG-16"], dtypes=["f32", "F16"], layouts=["nhwc", "nchw"])
    found = {n.name: {(layer.dtype, layer.layout) for layer in n.layers} for n in networks}
    assert len(networks) == 4
    assert found == {
        "vgg16": {("f32", "nhwc")},
        "vgg16 (nchw)": {("f32", "nchw")},
        "vgg16 (f16)": {("f16", "nhwc")},
        "vgg16 (f16, nchw)": {("f16", "nchw")},
    }


def test_own_type_holds_unless_overridden(save):
    path = save(TABLE.format("a", 4))
    assert read_layers(path, layout="nchw")[0].dtype == "f16"
    assert read_layers(path, dtype="f32")[0].dtype == "f32"


def test_files_are_named_apart_and_alike_however_typed(save, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, _, _ = (save(TABLE.format("a", 4), name) for name in ("a/net.csv", "b/net.csv", "srgan"))
    networks = load_networks([first, "b/net.csv", "b/../a/net.csv", "./srgan", "srgan"])
    assert [network.name for network in networks] == ["a/net.csv", "b/net.csv", "./srgan", "srgan"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b"", "a.csv: the file is empty"),
        ("a.txt", b"dear diary\n", "no ONNX or TFLite model"),
        ("a.bin", b"\x89PNG\0\0", "no ONNX or TFLite model"),
        ("a.pt", b"PK\3\4", "never loaded; export the model to ONNX"),
        ("a.xlsx", b"PK\3\4", "save the sheet as CSV"),
        ("a.csv", TABLE.format("é", 4).encode("cp1252"), "line 2 is not UTF-8"),
        ("a.txt", TABLE.encode("utf-16"), "save it as UTF-8"),
        ("a.onnx", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.csv", b"\n" * (files.MAX_LAYERS + 1), "past the limit of 500,000"),
        ("a.log", b"MIOpenDriver conv " * (files.MAX_LAYERS + 1), "past the limit of 500,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_file(save, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read_layers(save(content, name))


@pytest.mark.parametrize(
    ("name", "limit"), [("a.csv", files.MAX_TEXT_BYTES), ("a.onnx", files.MAX_MODEL_BYTES)]
)
def test_file_past_the_size_limit(save, name, limit):
    path = save("", name)
    os.truncate(path, limit + 1)
    with pytest.raises(InputError, match="larger than the limit"):
        read_layers(path)


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        ("resnet5", {}, "did you mean resnet50"),
        ("x" * 5000, {}, "no such file"),
        ("", {}, "no such file"),
        (".", {}, "folder"),
        ("srgan", {"dtype": "f64"}, "unknown type"),
        ("srgan", {"inputs": ["x=1x3"]}, "only to ONNX and TFLite"),
        ("srgan", {"inputs": ["x=1x?"]}, "written like"),
        ("srgan", {"inputs": ["x=1x99999999"]}, "sizes go from 1"),
    ],
    ids=range(8),
)
def test_bad_request(source, options, cause):
    with pytest.raises(InputError, match=cause):
        read_layers(source, **options)


@pytest.mark.parametrize("extra", ["onnx", "tflite"])
def test_missing_reader_gives_its_install_command(save, monkeypatch, extra):
    monkeypatch.setitem(sys.modules, extra, None)
    for name in [name for name in sys.modules if name.startswith(f"tuner.compiler.readers.{extra}.")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(InputError, match=rf"pip install 'conv-tuner\[{extra}\]'"):
        read_layers(save("model", f"model.{extra}"))


def test_text_sources_import_nothing_heavy():
    heavy = {"numpy", "onnx", "tflite", "torch", "pandas"}
    code = f"import sys, tuner; tuner.read_layers('srgan'); print(sys.modules.keys() & {heavy})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_csv_output_reads_back_with_names_as_text(save, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    sources = [save(TABLE.format("=1+é", 4)), "winograd-small", "acl-conv"]
    output = run_layers(*sources, "--format", "csv").stdout
    assert next(csv.DictReader(io.StringIO(output)))["name"] == "'=1+é"
    expected = distinct(layer for source in sources for layer in read_layers(source))
    assert list(map(vars, read_layers(save(output, "again.csv")))) == list(map(vars, expected))


def test_listing_says_what_a_total_leaves_out(save):
    result = run_layers(save('mb1ic8ih10oc8kh3n"flat*2"\nic1id4oc1kd1n"cube*3"', "shapes"))
    assert "2 layers, 1 distinct, 0.000 GFLOP, not counting 3 left out" in " ".join(result.stdout.split())
    assert "left out as a 3-D convolution: cube" in result.stdout
    assert "left out as a 3-D convolution: cube" in result.stderr


def test_command_lists_sets_and_refuses_in_one_line():
    assert [line.split()[0] for line in run_layers().stdout.splitlines()[1:] if line[0] != " "] == list(SETS)
    result = run_layers("srgan", "no\nsuch")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
