import math
import random
from pathlib import Path

import onnx
import onnx.parser
import pytest
from onnx import TensorProto

from tuner import InputError, Layer, read_layers
from tuner.sources import load_networks

SHIPPED = Path(onnx.__file__).parent / "backend/test/data/light"
HEADER = '<ir_version: 9, opset_import: ["" : {}, "com.microsoft" : 1, "com.microsoft.nchwc" : 1, "my" : 1]>'


@pytest.fixture
def model(save):
    """A model from ONNX's text syntax. Its weights are in a file that is not there."""

    def model(body, x="float[1,4,8,9]", weights=(6, 4, 3, 3), kind=TensorProto.FLOAT, opset=17, functions=""):
        proto = onnx.parser.parse_model(f"{HEADER.format(opset)} g ({x} x) => (y) {{ {body} }} {functions}")
        for name, dims in (("w", weights), ("b", (6,)), ("c", (6, 1, 1)), ("w2", (2, 6, 1, 1))):
            tensor = proto.graph.initializer.add(
                name=name, dims=dims, data_type=kind, data_location="EXTERNAL"
            )
            tensor.external_data.add(key="location", value="absent.bin")
        return save(proto.SerializeToString(), "model.onnx")

    return model


def conv(**fields):
    shape = {"height": 8, "width": 9, "in_channels": 4, "out_channels": 6, "kernel": 3, "layout": "nchw"}
    return Layer(**shape | fields)


@pytest.mark.parametrize(
    "name", ["bvlc_alexnet", "inception_v1", "inception_v2", "resnet50", "shufflenet", "squeezenet", "vgg19"]
)
def test_real_networks_agree_with_onnx(name):
    path = SHIPPED / f"light_{name}.onnx"
    graph = onnx.shape_inference.infer_shapes(onnx.load(path), data_prop=True).graph
    shapes = {v.name: tuple(d.dim_value for d in v.type.tensor_type.shape.dim) for v in graph.value_info}
    shapes |= {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    stated = [
        (shapes[node.output[0]], shapes[node.input[1]]) for node in graph.node if node.op_type == "Conv"
    ]
    layers = read_layers(path)
    assert [(layer.output_shape, layer.weight_shape) for layer in layers] == stated
    operations = sum(2 * math.prod(output) * math.prod(weights[1:]) for output, weights in stated)
    assert sum(layer.operations for layer in layers) == operations


@pytest.mark.parametrize(
    ("attributes", "fields"),
    [
        ("pads = [1, 2, 3, 4]", {"padding": (1, 3, 2, 4)}),
        ('auto_pad = "SAME_UPPER", strides = [2, 2]', {"stride": 2, "padding": (0, 1, 1, 1)}),
        ('auto_pad = "SAME_LOWER", strides = [2, 2]', {"stride": 2, "padding": (1, 0, 1, 1)}),
        ('auto_pad = "SAME_UPPER", dilations = [2, 1]', {"dilation": (2, 1), "padding": (2, 2, 1, 1)}),
        ('auto_pad = "VALID"', {}),
    ],
)
def test_padding(model, attributes, fields):
    assert read_layers(model(f"y = Conv<{attributes}>(x, w)")) == [conv(**fields)]


def test_grouped_1d_half(model):
    path = model(
        "y = Conv<group = 2, pads = [4, 0]>(x, w, b)", "float16[1,4,9]", (6, 2, 5), TensorProto.FLOAT16
    )
    expected = conv(height=1, kernel=(1, 5), groups=2, padding=(0, 0, 4, 0), bias=True, dtype="f16")
    assert read_layers(path) == [expected]


BOUNDS = "lo = Constant<value = float {0}>() hi = Constant<value = float {6}>()"


@pytest.mark.parametrize(
    ("after", "bias", "activation"),
    [
        ("y = Relu(t)", False, "relu"),
        ("y = LeakyRelu(t)", False, "leaky_relu"),
        ("y = PRelu(t, c)", False, "prelu"),
        (f"{BOUNDS} y = Clip(t, lo, hi)", False, "relu6"),
        (f"{BOUNDS} y = Clip(t, hi)", False, None),
        ("u = Add(c, t) y = Relu(u)", True, "relu"),
        ("u = BatchNormalization(t, b, b, b, b) v = Mul(u, c) y = Relu(v)", True, "relu"),
        ("u = Relu(t) y = Add(u, t)", False, None),
        ("u = Sigmoid(t) y = Relu(u)", False, None),
        ("m = ReduceMean(x) u = Add(t, m) y = Relu(u)", False, None),
    ],
)
def test_fusion(model, after, bias, activation):
    assert read_layers(model(f"t = Conv(x, w) {after}")) == [conv(bias=bias, activation=activation)]


@pytest.mark.parametrize(
    ("body", "x", "fields"),
    [
        ("y = ConvInteger(x, w)", "uint8", {"dtype": "qasymm8"}),
        ("y = QLinearConv(x, s, z, w, s, z, s, z, b)", "int8", {"dtype": "qasymm8_signed", "bias": True}),
        (
            "a = com.microsoft.QLinearAdd(x, s, z, x, s, z, s, z) y = QLinearConv(a, s, z, w, s, z, s, z)",
            "int8",
            {"dtype": "qasymm8_signed"},
        ),
        (
            "q = QuantizeLinear(x, s) a = DequantizeLinear(q, s) v = DequantizeLinear(w, s) y = Conv(a, v)",
            "float",
            {"dtype": "qasymm8"},
        ),
        ("v = DequantizeLinear(w, s) y = Conv(x, v)", "float", {}),
    ],
)
def test_quantised(model, body, x, fields):
    constants = "s = Constant<value = float {1}>() z = Constant<value = int8 {0}>()"
    assert read_layers(model(f"{constants} {body}", f"{x}[1,4,8,9]", kind=TensorProto.INT8)) == [
        conv(**fields)
    ]


def test_open_sizes(model):
    path = model("y = Conv(x, w)", "float[n,4,h,w]")
    with pytest.raises(InputError, match=r"--input x=1x4x\?x\?"):
        read_layers(path)
    (network,) = load_networks([path], inputs=["x=2x4x8x9"])
    assert network.layers == (conv(batch=2),) and network.name.endswith("model.onnx (x=2x4x8x9)")
    assert read_layers(path, inputs="1,4,8,9") == [conv()]
    with pytest.raises(InputError, match="has 4 axes"):
        read_layers(path, inputs=["x=4x8x9"])
    with pytest.warns(UserWarning, match="fixed at"), pytest.raises(InputError, match=r"8 channels.*NCHW"):
        read_layers(path, inputs=["x=1x8x9x4"])


def test_open_batch_is_one_and_a_wrong_name_is_refused(model):
    path = model("y = Conv(x, w)", "float[n,4,8,9]")
    with pytest.warns(UserWarning, match="open batch is taken as 1"):
        assert read_layers(path) == [conv()]
        with pytest.raises(InputError, match="name one of the inputs: x"):
            read_layers(path, inputs=["image=1x4x8x9"])


def test_lone_open_axis_is_no_batch(model):
    body = "a = Constant<value = int64[2] {0, 1}>() t = Unsqueeze(x, a) y = Conv(t, w)"
    with pytest.raises(InputError, match=r"--input x=\? "):
        read_layers(model(body, "float[samples]", (6, 1, 1)))


RESIZED = """s = Shape(x) f = Cast<to = 1>(s) k = Constant<value = float[4] {1, 1, 0.5, 0.5}>() m = Mul(f, k)
    r = Floor(m) i = Cast<to = 7>(r) t = Resize(x, , , i) u = Conv(t, w) v = Relu(u) y = Conv(v, w2)"""


def test_size_computed_in_the_graph(model):
    layers = read_layers(model(RESIZED, "float[n,4,h,w]"), inputs=["1x4x17x19"])
    assert layers == [conv(activation="relu"), Layer(6, 7, 6, 2, 1, layout="nchw")]


def test_size_that_the_model_cannot_take(model):
    path = model("s = Constant<value = int64[4] {1, 4, 8, 9}>() t = Reshape(x, s) y = Conv(t, w)")
    with pytest.warns(UserWarning), pytest.raises(InputError, match=r"cannot run.*Reshape gets 1x4x16x9"):
        read_layers(path, inputs=["1x4x16x9"])


@pytest.mark.parametrize(
    ("condition", "names"),
    [
        ("m = ReduceMax(x) p = Cast<to = 9>(m)", ["a", "e", "y"]),
        ("p = Constant<value = bool {0}>()", ["e", "y"]),
    ],
)
def test_branches(model, condition, names):
    branches = "then_branch = t () => (a) { a = Conv(x, w) }, else_branch = f () => (e) { e = Conv(x, w, b) }"
    with pytest.warns(UserWarning, match="counts once"):
        layers = read_layers(model(f"{condition} t = If<{branches}>(p) y = Conv(t, w2)"))
    assert sorted(layer.name for layer in layers) == names


@pytest.mark.parametrize(
    ("body", "x"),
    [
        ("y = Loop<body = l (i, p, v) => (p, v, o) { o = Conv(v, w) }>(b, , x)", "float[1,4,8,9]"),
        ("y = Scan<num_scan_inputs = 1, body = s (v) => (o) { o = Conv(v, w) }>(x)", "float[5,1,4,8,9]"),
    ],
)
def test_loops(model, body, x):
    with pytest.warns(UserWarning, match="counts once"):
        assert read_layers(model(body, x)) == [conv()]


def test_nodes_out_of_order(model):
    body = "t = Conv(h, w) u = Relu(t) y = Cast<to = 1>(u) h = Cast<to = 10>(x)"
    assert read_layers(model(body, kind=TensorProto.FLOAT16)) == [conv(dtype="f16", activation="relu")]


def test_branch_that_reads_a_later_node(model):
    branches = "then_branch = t () => (y) { y = Conv(late, w) }, else_branch = f () => (e) { e = Relu(x) }"
    with pytest.warns(UserWarning, match="counts once"):
        assert read_layers(model(f"y = If<{branches}>(b) late = Relu(x)")) == [conv()]


@pytest.mark.parametrize(
    ("fused", "fields"),
    [
        ("t = LayerNormalization(x, b, b)", {}),
        ("t = SimplifiedLayerNormalization(x, b)", {}),
        ("n, mean, spread, t = com.microsoft.SkipLayerNormalization(x, x, b, b)", {}),
        ("t = com.microsoft.GroupNorm<channels_last = 1>(x, b, b)", {}),
        ("t = com.microsoft.FusedMatMul<transA = 1>(x, x)", {"height": 9}),
        ("t = com.microsoft.FusedMatMul<transB = 1>(x, x)", {"width": 8}),
    ],
)
def test_sizes_pass_through_operators_that_onnx_runtime_fuses(model, fused, fields):
    assert read_layers(model(f"{fused} y = Conv(t, w)", opset=13)) == [conv(**fields)]


def test_functions(model):
    function = '<domain: "my", opset_import: ["" : 17, "my" : 1]> block (i, k) => (o) {{ o = {}(i, k) }}'
    assert read_layers(model("y = my.block(x, w)", functions=function.format("Conv"))) == [conv()]
    with pytest.raises(InputError, match="calls itself"):
        read_layers(model("y = my.block(x, w)", functions=function.format("my.block")))


def test_what_cannot_be_tuned_is_listed(model):
    body = """t = Conv(x, w) up = ConvTranspose(t, w) u = my.Warp(t) lost = Conv(u, w2) odd = my.SparseConv(t)
        a = Constant<value = int64[1] {0}>() x5 = Unsqueeze(x, a) w5 = Unsqueeze(w, a) cube = Conv(x5, w5)
        xd = Cast<to = 11>(x) wd = Cast<to = 11>(w) y = Conv(xd, wd)"""
    with pytest.warns(UserWarning, match="left out"):
        (network,) = load_networks([model(body)])
    assert {entry.name: entry.reason.split(" (")[0] for entry in network.skipped} == {
        "up": "a transposed convolution",
        "lost": "a layer whose size is unknown after my.Warp",
        "odd": "the operator my.SparseConv",
        "cube": "a 3-D convolution",
        "y": "a layer of type double",
    }


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = Conv<group = 3>(x, w)", "node y: its input has 4 channels"),
        ("y = Conv<strides = [0, 1]>(x, w)", "stride under 1"),
        ("y = Conv<pads = [1, 1]>(x, w)", "node y: .*not for 2 axes"),
        ("y = Conv<kernel_shape = [5, 5]>(x, w)", "node y: its kernel_shape"),
        ("y = Conv(x, nowhere)", "nothing defines"),
        ("t = Relu(y) y = Conv(t, w)", "depends on its own output"),
        ("y = com.microsoft.nchwc.Conv(x, w)", "nchwc.Conv .give the original model"),
        ("t = com.microsoft.Attention(x) y = Conv(t, w)", "Attention .give the original model"),
        ("y = Relu(x)", "no convolution"),
    ],
)
def test_refusals(model, body, cause):
    with pytest.raises(InputError, match=f"model.onnx: .*{cause}"):
        read_layers(model(body))


@pytest.mark.filterwarnings("ignore")
def test_damage_gives_layers_or_an_input_error(model, save):
    data, rng, refused = model(RESIZED, "float[1,4,17,19]").read_bytes(), random.Random(0), 0
    for length in range(1, len(data) - 40, 7):
        with pytest.raises(InputError, match="truncated"):
            read_layers(save(data[:length], "cut.onnx"))
    for _ in range(300):
        at = rng.randrange(len(data))
        try:
            assert read_layers(save(data[:at] + rng.randbytes(1) + data[at + 1 :], "damaged.onnx"))
        except InputError:
            refused += 1
    assert 0 < refused < 300
