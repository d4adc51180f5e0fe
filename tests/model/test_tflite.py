"""Every TFLite operator against LiteRT. NumPy stands in for the kernels, which the formats share."""

import numpy as np
import pytest
import tflite

from tests.compiler.reading import interpreted
from tests.model.graphs import assert_close
from tests.sources.tflite_builder import ModelBuilder
from tuner import InputError, Model
from tuner.cli.models.peers import open_peer
from tuner.compiler.readers.formats import open_model
from tuner.compiler.readers.tflite.operators import OPERATORS

SHAPE, X = (1, 5, 6, 8), "the input"
RNG = np.random.default_rng(0)
FEED = {"x": 4 * RNG.standard_normal(SHAPE, np.float32)}
VALID = {"Padding": tflite.Padding.VALID}
STRIDES = {"StrideH": 2, "StrideW": 1}
POOL = {"FilterHeight": 2, "FilterWidth": 3, "StrideH": 2, "StrideW": 2}


def floats(*shape):
    return RNG.standard_normal(shape, np.float32)


# The operator, its inputs, its options' table with their fields, and how many outputs it has.
CASES = [
    *((kind, [X]) for kind in ("TANH", "LOGISTIC", "SQUARE", "HARD_SWISH", "CAST")),
    *((kind, [X]) for kind in ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")),
    *((kind, [X]) for kind in ("SQRT", "RSQRT")),
    *((kind, [X, floats(6, 8)]) for kind in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "PRELU")),
    *(
        (kind.upper(), [floats(8), X], f"{kind}Options", {"FusedActivationFunction": activation})
        for activation, kind in enumerate(("Add", "Sub", "Mul", "Div"))
    ),
    ("POW", [X, np.float32([3])]),
    ("ADD_N", [X, floats(*SHAPE), X]),
    *(("GELU", [X], "GeluOptions", {"Approximate": rough}) for rough in (False, True)),
    ("LEAKY_RELU", [X], "LeakyReluOptions", {"Alpha": 0.3}),
    (
        "CONV_2D",
        [X, floats(4, 2, 3, 8), floats(4)],
        "Conv2DOptions",
        STRIDES | {"FusedActivationFunction": 3},
    ),
    (
        "CONV_2D",
        [X, floats(6, 2, 2, 4), floats(6)],
        "Conv2DOptions",
        STRIDES | VALID | {"DilationWFactor": 2},
    ),
    (
        "DEPTHWISE_CONV_2D",
        [X, floats(1, 3, 2, 16), floats(16)],
        "DepthwiseConv2DOptions",
        STRIDES | {"DepthMultiplier": 2},
    ),
    ("TRANSPOSE_CONV", [[1, 10, 6, 3], floats(3, 3, 2, 8), X, floats(3)], "TransposeConvOptions", STRIDES),
    ("TRANSPOSE_CONV", [[1, 11, 7, 3], floats(3, 3, 2, 8), X], "TransposeConvOptions", STRIDES | VALID),
    ("FULLY_CONNECTED", [X, floats(3, 48), floats(3)], "FullyConnectedOptions", {}),
    ("FULLY_CONNECTED", [X, floats(3, 8), floats(3)], "FullyConnectedOptions", {"KeepNumDims": True}),
    ("BATCH_MATMUL", [X, X], "BatchMatMulOptions", {"AdjY": True}),
    ("BATCH_MATMUL", [X, floats(6, 3)], "BatchMatMulOptions", {"AdjX": True}),
    *(
        (kind, [X], "Pool2DOptions", POOL | more)
        for kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D")
        for more in ({}, VALID)
    ),
    *(("MEAN", [X, [1, -2]], "ReducerOptions", {"KeepDims": keep}) for keep in (False, True)),
    ("SOFTMAX", [X], "SoftmaxOptions", {"Beta": 0.5}),
    ("CONCATENATION", [X, floats(1, 5, 2, 8), X], "ConcatenationOptions", {"Axis": -2}),
    ("PACK", [X, floats(*SHAPE)], "PackOptions", {"Axis": 2, "ValuesCount": 2}),
    ("SPLIT", [2, X], "SplitOptions", {"NumSplits": 3}, 3),
    ("SPLIT_V", [X, [3, -1], 3], "SplitVOptions", {"NumSplits": 2}, 2),
    ("UNPACK", [X], "UnpackOptions", {"Axis": 1, "Num": 5}, 5),
    ("SLICE", [X, [0, 1, 2, 0], [1, -1, 3, 4]]),
    (
        "STRIDED_SLICE",
        [X, [0, -1, 4, 1], [1, 0, 0, 0], [1, 1, -2, 3]],
        "StridedSliceOptions",
        {"ShrinkAxisMask": 2, "EndMask": 8},
    ),
    ("PAD", [X, [[0, 0], [1, 2], [0, 1], [0, 4]]]),
    ("PADV2", [X, [[0, 0], [1, 2], [0, 1], [0, 0]], np.float32(1.5)]),
    *(
        ("MIRROR_PAD", [X, [[0, 0], [1, 2], [3, 1], [0, 0]]], "MirrorPadOptions", {"Mode": mode})
        for mode in (0, 1)
    ),
    ("TRANSPOSE", [X, [0, 3, 1, 2]]),
    ("RESHAPE", [X, [-1, 16]]),
    ("RESHAPE", [X], "ReshapeOptions", {"NewShape": [3, 80]}),
    ("SQUEEZE", [X], "SqueezeOptions", {"SqueezeDims": [0]}),
    ("EXPAND_DIMS", [X, -2]),
    *(
        (kind, [X, [12, 4]], options, how)
        for kind, options in (
            ("RESIZE_BILINEAR", "ResizeBilinearOptions"),
            ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighborOptions"),
        )
        for how in ({}, {"AlignCorners": True}, {"HalfPixelCenters": True})
    ),
    ("DEPTH_TO_SPACE", [X], "DepthToSpaceOptions", {"BlockSize": 2}),
    *((kind, [X]) for kind in ("NEG", "ABS", "SIGN", "FLOOR", "CEIL", "EXP", "SIN", "COS", "ELU")),
    *((kind, [X, floats(*SHAPE)]) for kind in ("ATAN2", "FLOOR_DIV", "FLOOR_MOD")),
    ("LOG_SOFTMAX", [X]),
    ("TILE", [X, [2, 1, 3, 1]]),
    ("BROADCAST_TO", [X, [2, 3, 5, 6, 8]]),
    ("GATHER", [X, [[4, 0], [1, 1]]], "GatherOptions", {"Axis": -2}),
]


def whole(low, high, *shape):
    return RNG.integers(low, high, shape, np.int32)


def flags(*shape):
    return RNG.random(shape) < 0.5


WHOLE, DIVISORS = whole(-9, 9, 3, 4, 5), np.int32([3, -3, 1, -1, 7])
TIED = WHOLE.astype(np.float32)
# The result's type, the operator, its inputs, and its options. Each array is an input of the model.
TYPED_CASES = [
    ("float32", "ROUND", [TIED / 2]),
    ("float32", "LOG", [abs(TIED) + 0.5]),
    ("float32", "SPACE_TO_DEPTH", [floats(2, 4, 6, 3)], "SpaceToDepthOptions", {"BlockSize": 2}),
    ("float32", "L2_NORMALIZATION", [floats(3, 5) * np.float32([[1], [0], [1e-8]])], "L2NormOptions"),
    *(("int32", kind, [WHOLE, DIVISORS]) for kind in ("DIV", "FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR")),
    *(("int32", kind, [WHOLE + 2**24, DIVISORS]) for kind in ("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM")),
    *(("int32", kind, [WHOLE]) for kind in ("NEG", "ABS", "SIGN")),
    ("int32", "POW", [WHOLE, whole(0, 10, 5)]),
    ("int32", "RIGHT_SHIFT", [WHOLE * 99, np.int32([0, 1, 5, 31, 2])]),
    *(
        ("bool", kind, [x, x[0, 0]])
        for kind in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
        for x in (WHOLE, TIED)
    ),
    *(("bool", kind, [flags(4, 5), flags(5)]) for kind in ("LOGICAL_AND", "LOGICAL_OR")),
    ("bool", "LOGICAL_NOT", [flags(9)]),
    *(
        ("float32", kind, [np.array([True, False, True]), *floats(2, 3, 3)])
        for kind in ("SELECT", "SELECT_V2")
    ),
    ("int32", "SELECT", [flags(3, 4, 5), WHOLE, -WHOLE]),
    *((element, "CAST", [TIED / 4]) for element in ("int32", "int64", "bool")),
    *(("float32", "CAST", [x]) for x in (WHOLE, flags(7))),
    *(
        (x.dtype.name, kind, [x, axes], "ReducerOptions", {"KeepDims": keep})
        for kinds, inputs in (
            (("SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN", "MEAN"), (WHOLE, floats(3, 4, 5))),
            (("REDUCE_ANY", "REDUCE_ALL"), (flags(3, 4, 2),)),
        )
        for kind in kinds
        for x in inputs
        for axes, keep in (([-1, 2], False), ([0], True))
    ),
    ("int32", "ARG_MAX", [TIED, [-1]], "ArgMaxOptions", {"OutputType": tflite.TensorType.INT32}),
    ("int64", "ARG_MIN", [WHOLE, [1]], "ArgMinOptions", {"OutputType": tflite.TensorType.INT64}),
    *(
        ("int32", "CUMSUM", [WHOLE, -2], "CumsumOptions", {"Exclusive": exclusive, "Reverse": reverse})
        for exclusive in (False, True)
        for reverse in (False, True)
    ),
    ("float32 int32", "TOPK_V2", [whole(0, 99, 2, 700).astype(np.float32), 20]),
    *(
        (
            "float32",
            "GATHER",
            [TIED, whole(0, 4, 3, 2, 2)],
            "GatherOptions",
            {"Axis": axis, "BatchDims": batch},
        )
        for axis, batch in ((1, 0), (1, 1), (2, 1), (-1, -2))
    ),
    *(("int32", "GATHER_ND", [WHOLE, whole(0, 3, 2, 6, count)]) for count in (1, 2, 3)),
    ("float32", "EMBEDDING_LOOKUP", [whole(0, 3, 7), TIED]),
]


def typed_operator(elements, kind, inputs, options=None, fields=None):
    """Returns the model and its feed."""
    model, feed = ModelBuilder(), {f"x{at}": x for at, x in enumerate(inputs) if hasattr(x, "shape")}
    given = {name: model.tensor(x.shape, x.dtype.name, name) for name, x in feed.items()}
    operands = [given[f"x{at}"] if f"x{at}" in given else model.ints(x) for at, x in enumerate(inputs)]
    first, *others = elements.split()
    more = [model.tensor([1], element) for element in others]
    y = model.operator(kind, operands, [1], options, dtype=first, more_outputs=more, **fields or {})
    return model.finish(list(given.values()), [y, *more]), feed


def one_operator(kind, inputs, options=None, fields=None, outputs=1):
    model = ModelBuilder()
    x = model.tensor(SHAPE, name="x")

    def operand(one):
        if one is X:
            return x
        return model.tensor(one.shape, value=one) if hasattr(one, "shape") else model.ints(one)

    more = [model.tensor([1]) for _ in range(outputs - 1)]
    y = model.operator(kind, list(map(operand, inputs)), [1], options, more_outputs=more, **fields or {})
    return model.finish([x], [y, *more])


def assert_as_litert(tmp_path, data, feed=FEED):
    (path := tmp_path / "net.tflite").write_bytes(data)
    for mine, theirs in zip(interpreted(path, feed), open_peer(path, {}, 1).run(feed).values(), strict=True):
        if theirs.dtype.kind == "f":
            assert_close(mine, theirs, 1e-5)
        else:
            np.testing.assert_array_equal(mine.astype(theirs.dtype), theirs, strict=True)
    return open_model(path)


def test_every_operator_has_a_case():
    elsewhere = {"QUANTIZE", "DEQUANTIZE"}
    assert {case[0] for case in CASES} | {case[1] for case in TYPED_CASES} | elsewhere == set(OPERATORS)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_operator(tmp_path, case):
    assert_as_litert(tmp_path, one_operator(*case), {"x": abs(FEED["x"])} if "SQRT" in case[0] else FEED)


@pytest.mark.parametrize("case", TYPED_CASES, ids=lambda case: f"{case[1]}-{case[0]}")
def test_operator_on_inputs_of_any_type(tmp_path, case):
    file = assert_as_litert(tmp_path, *typed_operator(*case))
    assert not any(port.is_setting for port in file.inputs.values())


def test_an_input_of_whole_numbers_is_a_setting_if_it_decides_a_size(tmp_path):
    model = ModelBuilder()
    x, sides = model.tensor(SHAPE, name="x"), model.tensor([2], "int32", "sides")
    size = model.operator(
        "REDUCE_PROD", [sides, model.ints([0])], [1], "ReducerOptions", dtype="int32", KeepDims=True
    )
    shape = model.operator(
        "CONCATENATION", [size, model.ints([-1])], [2], "ConcatenationOptions", dtype="int32"
    )
    y = model.operator("RESHAPE", [x, shape], [1])
    file = assert_as_litert(tmp_path, model.finish([x, sides], [y]), FEED | {"sides": np.int32([3, 4])})
    assert [port.is_setting for port in file.inputs.values()] == [False, True]


@pytest.mark.slow
def test_a_negative_index_is_out_of_range(tmp_path):
    data, feed = typed_operator("float32", "EMBEDDING_LOOKUP", [np.int32([0, -1]), TIED])
    (path := tmp_path / "net.tflite").write_bytes(data)
    with pytest.raises(InputError, match="an index is out of range"):
        Model(path, device="cpu").run(None, feed)


def sparse_half_model():
    """As MediaPipe stores its models: weights that are halves, in blocks of which the empty are left out."""
    model, present = ModelBuilder(), [[0, 3], [], [1], [0, 1, 2]]
    levels = [{"DenseSize": size} for size in (4, 1, 1)] + [present, {"DenseSize": 2}]
    stored = floats(6, 2).astype(np.float16)
    sparse = model.tensor([4, 1, 1, 8], "float16", value=stored, Sparsity=model.sparsity(levels, blocked=[3]))
    halves = model.operator("DENSIFY", [sparse], [4, 1, 1, 8], dtype="float16")
    weights = model.operator("DEQUANTIZE", [halves], [4, 1, 1, 8])
    x = model.tensor(SHAPE, name="x")
    y = model.conv([x, weights, model.tensor([4], value=floats(4))], [1, 5, 6, 4], name="y")
    return model.finish([x], [y])


@pytest.mark.slow
def test_sparse_half_weights_on_a_device(tmp_path):
    (path := tmp_path / "net.tflite").write_bytes(sparse_half_model())
    assert_close(Model(path, device="cpu")(FEED["x"]), open_peer(path, {}, 1).run(FEED)["y"], 1e-5)


def test_unknown_operators_are_refused_together(tmp_path):
    model = ModelBuilder()
    x = model.tensor(SHAPE, "int8", "x")
    y = model.operator("UNIQUE", [model.operator("MaxUnpooling2D", [x], SHAPE)], SHAPE)
    (path := tmp_path / "net.tflite").write_bytes(model.finish([x], [y]))
    with pytest.raises(InputError, match="not supported: MaxUnpooling2D, UNIQUE"):
        Model(path)


@pytest.mark.parametrize("kind", ["MAX_POOL_2D", "AVERAGE_POOL_2D"])
@pytest.mark.parametrize(("taps", "stride"), [(7, 1), (12, 2), (3000, 3000)])
def test_a_window_may_be_larger_than_its_input(tmp_path, kind, taps, stride):
    window = {"FilterHeight": taps, "FilterWidth": taps + 1, "StrideH": stride, "StrideW": stride}
    assert_as_litert(tmp_path, one_operator(kind, [X], "Pool2DOptions", window))


@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize("centres", [False, True])
def test_nearest_resize_settles_ties_as_litert(tmp_path, corners, centres):
    how = {"AlignCorners": corners, "HalfPixelCenters": centres}
    for size in (*range(1, 24), 41, 47, 55, 83):
        inputs = [X, [size, size]]
        assert_as_litert(
            tmp_path, one_operator("RESIZE_NEAREST_NEIGHBOR", inputs, "ResizeNearestNeighborOptions", how)
        )


@pytest.mark.parametrize("masks", range(8))
def test_the_masks_of_a_strided_slice_combine_as_in_litert(tmp_path, masks):
    fields = {
        name: 2 * (masks >> at & 1) for at, name in enumerate(("BeginMask", "EndMask", "ShrinkAxisMask"))
    }
    inputs = [X, [0, 2, 9, -20], [1, 4, -9, 20], [1, 1, -2, 3]]
    assert_as_litert(tmp_path, one_operator("STRIDED_SLICE", inputs, "StridedSliceOptions", fields))


@pytest.mark.parametrize(
    ("stored", "widening", "kind", "element"),
    [
        (np.float16([[0.1, 1.001, 3.3, 300] * 2] * 2), "DEQUANTIZE", "MUL", "float32"),
        (np.float16([[2048] * 8, [1] * 8]), "DEQUANTIZE", "ADD", "float32"),
        (np.float16([[1] * 8, [3] * 8]), "CAST", "DIV", "float32"),
        *(
            (np.float32([[7.9, -7.9] * 4, [2, 2, -2, -2] * 2]), "CAST", kind, "int32")
            for kind in ("DIV", "FLOOR_DIV", "FLOOR_MOD")
        ),
    ],
)
def test_constants_are_computed_in_their_stated_types(tmp_path, stored, widening, kind, element):
    model = ModelBuilder()
    x = model.tensor(SHAPE, name="x")
    rows = [model.tensor([8], stored.dtype.name, value=row) for row in stored]
    operands = [model.operator(widening, [row], [8], dtype=element) for row in rows]
    result = model.operator("CAST", [model.operator(kind, operands, [8], dtype=element)], [8])
    assert_as_litert(tmp_path, model.finish([x], [model.operator("MUL", [x, result], SHAPE)]))
