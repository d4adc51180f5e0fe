import random

import numpy as np
import pytest

from tests.layers import KINDS, random_layer
from tuner import InputError, Layer
from tuner.kernels.core.limits import Limits, parse_size
from tuner.kernels.core.target import Target
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.spaces import make_space


def test_labels_are_no_part_of_a_layers_identity():
    plain = Layer(8, 8, 3, 4, (3, 3), padding=(1, 1, 1, 1), activation="leaky_relu")
    spelt = Layer(
        np.int64(8), 8, 3, 4, 3, padding=1, layout="NHWC", activation="Leaky ReLU", name="a", count=3
    )
    assert {plain} == {spelt} == {Layer.from_columns(spelt.to_columns())}
    assert type(spelt.height) is int


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"height": 0}, "height must be from 1"),
        ({"width": 2.5}, "whole number"),
        ({"kernel": (9, 3)}, "spans 9x3"),
        ({"kernel": (3, 10)}, "spans 3x10"),
        ({"kernel": (11, 11)}, "spans 11x11"),
        ({"padding": (1, 1)}, "one number or 4"),
        ({"padding": -1}, "padding must be from 0"),
        ({"padding": "full"}, "unknown padding 'full'; choose from valid, same"),
        ({"dtype": np.float64}, "unknown type 'float64'"),
        ({"groups": 2}, "must divide"),
        ({"dtype": "f64"}, "unknown type"),
        ({"bias": np.zeros(4)}, "True or False"),
        ({"height": 2**24, "width": 2**24}, "past the limit"),
    ],
)
def test_an_impossible_layer_names_the_cause(change, cause):
    with pytest.raises(InputError, match=cause):
        Layer(**{"height": 8, "width": 8, "in_channels": 3, "out_channels": 4, "kernel": 3, **change})


@pytest.mark.parametrize(
    ("given", "padding", "output"),
    [
        ({"padding": "valid"}, (0, 0, 0, 0), (6, 5)),
        ({"padding": "same"}, (1, 1, 1, 1), (8, 7)),
        ({"padding": "SAME", "stride": 2}, (0, 1, 1, 1), (4, 4)),
        ({"padding": "SAME_LOWER", "stride": np.array(2)}, (1, 0, 1, 1), (4, 4)),
        ({"padding": "same", "dilation": (3, 1), "kernel": (2, 4)}, (1, 2, 1, 2), (8, 7)),
        ({"padding": "same_upper", "kernel": 1, "stride": 4}, (0, 0, 0, 0), (2, 2)),
    ],
)
def test_padding_by_name(given, padding, output):
    layer = Layer(8, 7, 3, 4, **{"kernel": 3, **given})
    assert (layer.padding, (layer.out_height, layer.out_width)) == (padding, output)


def test_types_by_their_numpy_names():
    given = [np.float32, np.dtype("f2"), np.uint8, np.dtype(np.int8), "float16", "F32"]
    names = ["f32", "f16", "qasymm8", "qasymm8_signed", "f16", "f32"]
    assert [Layer(8, 8, 3, 4, 3, dtype=dtype).dtype for dtype in given] == names


def test_limits():
    assert [parse_size(text) for text in ("0", "256MB", "1.5 GiB", "4k")] == [0, 2**28, 3 * 2**29, 4096]
    assert Limits().accurate("f32", 4e-5, 4e-4)
    assert not Limits().accurate("f32", 1e-7, 6e-4)  # one wrong pixel
    assert Limits(fast_math=True).accurate("f16", 1e-2, 1e-2)
    assert not Limits(max_error=0.5).accurate("qasymm8", 1e-9, 1e-9)


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("Mali-T860", "mali-midgard"),
        ("Mali-G76 r0p0", "mali-bifrost"),
        ("Mali-G710", "mali-valhall"),
        ("Mali-LODX r0p0", "mali-valhall"),
        ("Mali-G715-Immortalis MC11", "mali-valhall"),
        ("Mali-G725", "mali-5th-gen"),
        ("Mali-G1-Ultra MC12", "mali-5th-gen"),
        ("QUALCOMM Adreno(TM) 740", "adreno"),
        ("Vivante GC7000", "other"),
    ],
)
def test_families(name, family):
    assert Target(name=name).family == family


TARGETS = [
    Target(name="Mali-T860", max_work_group_size=64, local_memory_bytes=8192, max_image_size=(2048, 2048)),
    Target(name="Adreno 640", half_math=True, max_image_size=(16384, 16384)),
    Target(name="NVIDIA", compute_units=132, max_work_group_size=1024, local_memory_bytes=49152),
    Target(name="NVIDIA A10", max_work_group_size=1024, features=("dot_nvidia", "mma", "large_local")),
    Target(name="Intel Arc", half_math=True, features=("dot_khr", "subgroups")),
    Target(kind="cpu", vector_width=16),
]


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.family)
def test_every_layer_has_a_default_and_no_plan_passes_the_devices_limits(target):
    rng = random.Random(0)
    for method, dtype, layout in KINDS * 3:
        layer = random_layer(rng, method, dtype, layout)
        space = make_space(layer, method, target)
        foreign = make_space(random_layer(rng, method), method, rng.choice(TARGETS)).draw(rng)
        for params in filter(None, [space.default, space.draw(rng), space.nearest(foreign or {})]):
            assert space.violation(params) is None
            plan = make_plan(layer, method, params, target)
            assert max(launch.local_size for launch in plan.prepare + plan.run) <= target.max_work_group_size
            assert "//" not in plan.run[0].program.source
