import csv
from dataclasses import replace

import pytest

from tests.db.synthetic import LAYER
from tuner.reports.analysis.layer_filter import LayerFilter, operations
from tuner.reports.analysis.names import labeller

LONG = "StatefulPartitionedCall/model/{}/BiasAdd;model/batch_normalization/FusedBatchNormV3"


def named(*names):
    return [replace(LAYER, height=8 + number, name=name) for number, name in enumerate(names)]


@pytest.mark.parametrize("pattern", [LONG, "{}/" + LONG[:24] * 3, LONG[:24] * 3 + "/{}", "/a/a.0/{}/Conv"])
def test_short_labels_stay_distinct_and_find_their_layer_again(pattern):
    layers = named(*(pattern.format(f"conv{number:02}") for number in range(30)))
    labels = list(map(labeller(layers), layers))
    assert max(map(len, labels)) <= 30
    assert [LayerFilter(label).choose(layers, operations) for label in labels] == [[one] for one in layers]


def test_repeated_scopes_are_dropped_and_namesakes_show_how_they_differ():
    one = replace(LAYER, name="/layer3/layer3.1/conv2/Conv | other")
    layers = [one, replace(one, batch=32), replace(one, dtype="f16"), replace(LAYER, stride=2)]
    assert list(map(labeller(layers), layers)) == [
        "layer3.1/conv2/Conv (+1)",
        "layer3.1/conv2/Conv (+1) b32",
        "layer3.1/conv2/Conv (+1) f16",
        layers[3].describe(),
    ]


def test_names_that_differ_only_in_the_middle_keep_that_scope_whole():
    layers = named(
        *(f"backbone/feature_extractor/stages.{at}/residual_block/convolution/Conv" for at in (0, 1))
    )
    assert list(map(labeller(layers), layers)) == [".../stages.0/...", ".../stages.1/..."]


def test_layers_fits_the_terminal_and_takes_the_filters(tuner, tmp_path):
    rows = [f"{LONG.format(f'conv{number}')},{8 + number // 2},8,4,4,3" for number in range(8)]
    (tmp_path / "net.csv").write_text("\n".join(["name,height,width,in_channels,out_channels,kernel", *rows]))
    lines = tuner("layers", "net.csv").out.splitlines()
    assert (len(lines), max(map(len, lines)) <= 100) == (3 + 4, True)
    found = "".join(tuner("layers", "net.csv", "--layer", "conv3").out.split())
    assert [LONG.format(f"conv{number}") in found for number in range(1, 5)] == [False, True, True, False]
    costliest = csv.DictReader(tuner("layers", "net.csv", "--top", "2", "--format", "csv").out.splitlines())
    assert [row["height"] for row in costliest] == ["11", "10"]
    for format_ in ("text", "csv"):
        assert "no layer has" in tuner("layers", "net.csv", "--layer", "zz", "--format", format_, code=2).err
    assert "name one" in tuner("layers", "--top", "1", code=2).err
