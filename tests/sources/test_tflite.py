import random

import pytest
from tflite import ActivationFunctionType, Padding

from tests.sources.tflite_builder import ModelBuilder
from tuner import InputError, Layer, read_layers
from tuner.sources import load_networks

OPEN = (-1, -1, -1, 4)
SIZE = (1, 8, 12, 4)


@pytest.fixture
def m():
    return ModelBuilder()


@pytest.fixture
def read(m, save):
    """The layers of the model from its first tensor to `output`."""
    return lambda output, **options: read_layers(save(m.finish([0], [output]), "model.tflite"), **options)


def test_same_valid_depthwise_and_grouped(m, read):
    x = m.tensor(SIZE)
    fields = {"StrideH": 2, "FusedActivationFunction": ActivationFunctionType.RELU6, "name": "stem;stem/bias"}
    x = m.conv([x, m.weights(6, 3, 5, 4), m.weights(6)], (1, 4, 12, 6), **fields)
    fields = {"Padding": Padding.VALID, "DilationWFactor": 2, "DepthMultiplier": 2}
    x = m.conv([x, m.weights(1, 3, 3, 12), -1], (1, 2, 8, 12), "DEPTHWISE_CONV_2D", **fields)
    layers = read(m.conv([x, m.weights(9, 1, 1, 4)], (1, 2, 8, 9)))
    assert layers == [
        Layer(8, 12, 4, 6, (3, 5), stride=(2, 1), padding=(0, 1, 2, 2), bias=True, activation="relu6"),
        Layer(4, 12, 6, 12, 3, dilation=(1, 2), groups=6),
        Layer(2, 8, 12, 9, 1, groups=3),
    ]
    assert layers[0].name == "stem"


@pytest.mark.parametrize(
    ("data", "weights", "dtype"),
    [
        ("uint8", "uint8", "qasymm8"),
        ("int8", "int8", "qasymm8_signed"),
        ("float32", "int8", "f32"),
        ("float32", "float16", "f16"),
    ],
)
def test_types(m, read, data, weights, dtype):
    x, w = m.tensor(SIZE, data), m.weights(4, 1, 1, 4, dtype=weights)
    if weights == "float16":
        w = m.operator("DEQUANTIZE", [w], (4, 1, 1, 4))
    assert read(m.conv([x, w], SIZE))[0].dtype == dtype


@pytest.mark.parametrize(
    ("slopes", "shared", "activation"),
    [((1, 1, 4), False, "prelu"), ((8, 12, 4), False, None), ((4,), True, None)],
)
def test_following_prelu(m, read, slopes, shared, activation):
    x = m.conv([m.tensor(SIZE), m.weights(4, 1, 1, 4)], SIZE)
    y = m.operator("PRELU", [x, m.weights(*slopes)], SIZE)
    assert read(m.operator("ADD", [x, y], SIZE) if shared else y)[0].activation == activation


def upsampling_model():
    """As Keras writes UpSampling2D for an open size: the new size is computed from the shape."""
    m = ModelBuilder()
    x = m.conv([m.tensor(OPEN, name="image"), m.weights(4, 3, 3, 4)], OPEN, StrideH=2, StrideW=2)
    shape = m.operator("SHAPE", [x], (4,), dtype="int32")
    bounds = m.ints([1]), m.ints([3]), m.ints([1])
    size = m.operator("STRIDED_SLICE", [shape, *bounds], (2,), "StridedSliceOptions", dtype="int32")
    x = m.operator(
        "RESIZE_BILINEAR", [x, m.operator("MUL", [size, m.ints([2, 2])], (2,), dtype="int32")], OPEN
    )
    x = m.operator("CONCATENATION", [x, 0], (-1, -1, -1, 8), "ConcatenationOptions", Axis=-1)
    return m.finish([0], [m.conv([x, m.weights(4, 1, 1, 8)], OPEN)])


def test_dynamic_model_is_never_a_1x1_image(save):
    path = save(upsampling_model(), "no-suffix")
    with pytest.raises(InputError, match=r"--input image=1x\?x\?x4"):
        read_layers(path)
    layers = read_layers(path, inputs=["image=2x8x12x4"])
    assert [layer.input_shape for layer in layers] == [(2, 8, 12, 4), (2, 8, 12, 8)]
    with pytest.raises(InputError, match=r"cannot run.*CONCATENATION gets 1x8x8x4 and 1x7x7x4"):
        read_layers(path, inputs=["image=1x7x7x4"])
    with pytest.warns(UserWarning), pytest.raises(InputError, match=r"12 channels.*NHWC"):
        read_layers(path, inputs=["image=1x4x8x12"])


POOL = {"StrideH": 3, "StrideW": 3, "FilterHeight": 3, "FilterWidth": 3}


@pytest.mark.parametrize(
    ("kind", "operands", "options", "fields", "shape"),
    [
        ("HARD_SWISH", [], None, {}, SIZE),
        ("MAX_POOL_2D", [], "Pool2DOptions", POOL, (1, 3, 4, 4)),
        ("AVERAGE_POOL_2D", [], "Pool2DOptions", POOL | {"Padding": Padding.VALID}, (1, 2, 4, 4)),
        ("PAD", [[[0, 0], [1, 2], [3, 0], [0, 1]]], None, {}, (1, 11, 15, 5)),
        ("MEAN", [[1, -2]], "ReducerOptions", {"KeepDims": True}, (1, 1, 1, 4)),
        ("RESHAPE", [[1, -1, 2, 8]], None, {}, (1, 24, 2, 8)),
        ("TRANSPOSE", [[0, 3, 1, 2]], None, {}, (1, 4, 8, 12)),
        ("SLICE", [[0, 2, 0, 1], [1, -1, 5, 2]], None, {}, (1, 6, 5, 2)),
        ("GATHER", [[0, 1, 1]], "GatherOptions", {"Axis": 3}, (1, 8, 12, 3)),
        ("TILE", [[1, 2, 1, 1]], None, {}, (1, 16, 12, 4)),
        ("DEPTH_TO_SPACE", [], "DepthToSpaceOptions", {"BlockSize": 2}, (1, 16, 24, 1)),
        ("SPACE_TO_DEPTH", [], "SpaceToDepthOptions", {"BlockSize": 2}, (1, 4, 6, 16)),
        ("SPACE_TO_BATCH_ND", [[2, 2], [[2, 2], [0, 0]]], None, {}, (4, 6, 6, 4)),
    ],
)
def test_shape_after(m, read, kind, operands, options, fields, shape):
    inputs = [m.tensor(OPEN), *map(m.ints, operands)]
    x = m.operator(kind, inputs, (-1, -1, -1, shape[3]), options, **fields)
    assert read(m.conv([x, m.weights(4, 1, 1, shape[3])], OPEN), inputs="1x8x12x4")[0].input_shape == shape


def test_what_cannot_be_tuned_is_listed(m, save):
    x, w = m.tensor(SIZE), m.weights(4, 1, 1, 4)
    m.conv([m.operator("Warp", [x], SIZE), w], SIZE, name="stored")
    m.conv([m.operator("Crop", [x], OPEN), w], OPEN, name="lost")
    m.conv([m.operator("QUANTIZE", [x], SIZE, dtype="int16"), w], SIZE, name="wide")
    m.operator("TRANSPOSE_CONV", [m.ints(SIZE), w, x], SIZE, name="up")
    m.operator("CONV_3D", [x, w], SIZE, name="cube")
    with pytest.warns(UserWarning, match="left out"):
        (network,) = load_networks([save(m.finish([x], []), "model.tflite")])
    assert [layer.name for layer in network.layers] == ["stored"]
    assert {entry.name: entry.reason.split(" (")[0] for entry in network.skipped} == {
        "lost": "a layer whose size is unknown after Crop",
        "wide": "a layer of type int16",
        "up": "a transposed convolution",
        "cube": "a 3-D convolution",
    }


def test_loop_body_takes_its_size_from_the_caller(m, read):
    y = m.operator("WHILE", [m.tensor(OPEN)], OPEN, "WhileOptions", CondSubgraphIndex=1, BodySubgraphIndex=2)
    m.end_graph([0], [y])
    m.end_graph([m.tensor(OPEN)], [m.tensor((), "bool")])
    with pytest.warns(UserWarning, match="counts once"):
        layers = read(m.conv([m.tensor(OPEN), m.weights(4, 1, 1, 4)], OPEN), inputs="1x8x12x4")
    assert layers == [Layer(8, 12, 4, 4, 1)]


@pytest.mark.filterwarnings("ignore")
def test_damage_gives_layers_or_an_input_error(save):
    data, rng, refused = upsampling_model(), random.Random(0), 0
    for length in range(1, len(data) - 8, 29):
        with pytest.raises(InputError, match="truncated"):
            read_layers(save(data[:length], "cut.tflite"), inputs="1x8x12x4")
    for _ in range(200):
        at = rng.randrange(len(data))
        damaged = save(data[:at] + rng.randbytes(1) + data[at + 1 :], "damaged.tflite")
        try:
            assert read_layers(damaged, inputs="1x8x12x4")
        except InputError:
            refused += 1
    assert 0 < refused < 200
