"""Small ONNX models, written by hand or drawn at random, and what ONNX Runtime makes of them."""

import math

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

onnxruntime.set_default_logger_severity(4)


class Net:
    """Each node is run as it is added, so that every tensor's shape and values are known."""

    def __init__(self, seed=0, opset=19):
        self.rng, self.opset = np.random.default_rng(seed), opset
        self.nodes, self.constants, self.feed, self.values = [], {}, {}, {}

    def input(self, *shape, name="x", dtype="float32"):
        self.feed[name] = self.values[name] = self.rng.standard_normal(shape).astype(dtype)
        return name

    def given(self, values, name=None):
        """Makes an input of these values."""
        name = name or f"input_{len(self.feed)}"
        self.feed[name] = self.values[name] = values
        return name

    def weights(self, *shape, scale=1.0):
        return (scale * self.rng.standard_normal(shape)).astype(np.float32)

    def add(self, kind, *inputs, outputs=1, **attributes):
        """An input is a tensor's name, or the values of a constant."""
        names = [one if isinstance(one, str) else self._constant(one) for one in inputs]
        results = [f"{kind}_{len(self.nodes)}_{number}" for number in range(outputs)]
        node = helper.make_node(kind, names, results, **attributes)
        feed = {name: self.values[name] for name in names if name in self.values}
        self.values |= zip(results, expected(self._model([node], feed, results), feed), strict=True)
        self.nodes.append(node)
        return results[0] if outputs == 1 else results

    def conv(self, x, channels, kernel=3, groups=1, **attributes):
        depth = self.values[x].shape[1] // groups
        weights = self.weights(channels, depth, kernel, kernel, scale=(depth * kernel**2) ** -0.5)
        attributes.setdefault("pads", [kernel // 2] * 4)
        return self.add("Conv", x, weights, self.weights(channels), group=groups, **attributes)

    def save(self, folder, *outputs, open_axes=()):
        path = folder / "net.onnx"
        path.write_bytes(self._model(self.nodes, self.feed, outputs, open_axes).SerializeToString())
        return path

    def _constant(self, values):
        array, name = np.asarray(values), f"constant_{len(self.constants)}"
        self.constants[name] = array.astype(np.float32) if array.dtype == np.float64 else array
        return name

    def _model(self, nodes, feed, outputs, open_axes=()):
        def info(name, x, shape):
            return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)

        def declared(x):
            return [f"size{axis}" if axis in open_axes else size for axis, size in enumerate(x.shape)]

        read = {name for node in nodes for name in node.input}
        graph = helper.make_graph(
            nodes,
            "net",
            [info(name, x, declared(x)) for name, x in feed.items()],
            [
                info(name, self.values[name], None)
                if name in self.values
                else helper.make_empty_tensor_value_info(name)
                for name in outputs
            ],
            [numpy_helper.from_array(x, name) for name, x in self.constants.items() if name in read],
        )
        sets = {"": self.opset} | {node.domain: 1 for node in nodes if node.domain}
        imports = [helper.make_opsetid(*one) for one in sets.items()]
        return helper.make_model(graph, opset_imports=imports, ir_version=9)


def expected(model, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if hasattr(model, "graph") else model
    return onnxruntime.InferenceSession(source, options).run(None, feed)


def assert_close(ours, theirs, limit, note=""):
    """By the product's measure, except that outputs which cancel to nearly nothing need not keep digits."""
    assert ours.shape == theirs.shape, note
    assert np.linalg.norm(ours - theirs) <= limit * max(np.linalg.norm(theirs), 0.01 * theirs.size**0.5), note


def random_net(seed, length=10, *, opset=19, large=False):
    """A net and its outputs. Most operators follow the last one, so that chains fuse; some branch off.

    With `large`, its input and the result of each of its operators have over 65,536 elements.
    """
    net = Net(seed, opset)
    rng = net.rng
    channels, sides = ([12, 16], [75, 80, 88]) if large else ([3, 4, 8, 16], [1, 4, 6, 7, 8])
    fewest, most = (2**16, 2**18) if large else (0, 6000)
    made = [net.input(rng.choice([1, 1, 2]), rng.choice(channels), *rng.choice(sides, 2))]
    while len(made) <= length:
        x = made[-1] if rng.random() < 0.8 else rng.choice(made).item()
        operator = _OPERATORS[rng.integers(len(_OPERATORS))]
        try:
            y = operator(net, x, net.values[x].shape, made)
        except (*_REFUSALS, StopIteration):
            continue
        values = net.values[y]
        if (
            values.ndim == 4
            and fewest < values.size < most
            and not (large and max(values.shape) > 200)
            and np.abs(values).max() < 1e3
            and np.isfinite(values).all()
        ):
            made.append(y)
    return net, list(dict.fromkeys([made[-1], *rng.choice(made, rng.integers(2)).tolist()]))


def _pick(net, *options):
    return options[net.rng.integers(len(options))]


def with_lists(net, kind, x, since, lists, **attributes):
    """Adds an operator whose `lists` are attributes before the operator set `since`, and then inputs."""
    if net.opset < since:
        return net.add(kind, x, **lists, **attributes)
    return net.add(kind, x, *lists.values(), **attributes)


def _since(net, opset, **attributes):
    return attributes if net.opset >= opset else {}


def _window(net, most_pad):
    return {
        "strides": net.rng.integers(1, 3, 2).tolist(),
        "pads": net.rng.integers(0, most_pad + 1, 4).tolist(),
    }


def _conv(net, x, shape, made):
    groups = _pick(net, 1, 1, 1, shape[1], math.gcd(2, shape[1]))
    channels = groups * _pick(net, 1, 1, 2) if groups > 2 else groups * _pick(net, 3, 4, 8, 16)
    kernel = _pick(net, 1, 1, 2, 3)
    return net.conv(x, channels, kernel, groups, **_pick(net, {}, _window(net, 1), {"dilations": [1, 2]}))


def _separable(net, x, shape, made):
    return net.conv(
        net.add("Relu", net.conv(x, shape[1], 3, shape[1], **_window(net, 1))), _pick(net, 6, 8), 1
    )


def _gate(net, x, shape, made):
    squeezed = net.add("Relu", net.conv(net.add("GlobalAveragePool", x), _pick(net, 2, 4), 1))
    return net.add("Mul", x, net.add("HardSigmoid", net.conv(squeezed, shape[1], 1)))


def _transposed(net, x, shape, made):
    groups, window = _pick(net, 1, math.gcd(2, shape[1])), _window(net, 1)
    weights = net.weights(shape[1], _pick(net, 1, 4), *net.rng.integers(1, 5, 2), scale=0.3)
    extra = [int(net.rng.integers(stride)) for stride in window["strides"]]
    dilations = [1, _pick(net, 1, 1, 2)]
    return net.add(
        "ConvTranspose", x, weights, group=groups, output_padding=extra, dilations=dilations, **window
    )


def _unary(net, x, shape, made):
    if net.rng.random() < 0.1:
        return with_lists(net, "Clip", x, 11, {"min": -0.5, "max": 1.5})
    swish = "HardSwish" if net.opset >= 14 else "HardSigmoid"
    return net.add(_pick(net, "Relu", "Sigmoid", "Tanh", swish, "LeakyRelu", "Erf", "Identity"), x)


def _with_constant(net, x, shape, made):
    values = net.weights(*_pick(net, (), (shape[1], 1, 1), (shape[3],), shape[1:]))
    return net.add(_pick(net, "Add", "Mul", "Sub", "PRelu"), x, values)


def _with_folded(net, x, shape, made):
    """Its other operand is computed from constants alone."""
    constant = net.add("Identity", net.weights(1, *shape[1:]))
    for _ in range(2):
        operator = _pick(net, _unary, _normalised, _rows, _rows, _pool, _resize, _pad, _slice)
        constant = operator(net, constant, net.values[constant].shape, [constant])
        if not net.values[constant].size:
            raise StopIteration
    if net.values[constant].shape[1:] != shape[1:]:
        means = with_lists(net, "ReduceMean", constant, 18, {"axes": [0, 2, 3]}, keepdims=0)
        constant = with_lists(net, "Unsqueeze", means, 13, {"axes": [2, 1]})
    return net.add(_pick(net, "Add", "Mul"), x, constant)


def _rows(net, x, shape, made):
    return net.add(_pick(net, "Softmax", "LogSoftmax"), x, axis=_pick(net, 1, 2, 3))


def _with_other(net, x, shape, made):
    return net.add(_pick(net, "Add", "Mul", "Sub"), *net.rng.permutation([x, _pick(net, *made)]).tolist())


def _normalised(net, x, shape, made):
    if net.rng.random() < 0.5:
        return net.add("BatchNormalization", x, *net.weights(3, shape[1]), 0.5 + net.weights(shape[1]) ** 2)
    axes = {"axes": [_pick(net, 1, 2, 3)]}
    centred = net.add("Sub", x, with_lists(net, "ReduceMean", x, 18, axes))
    variance = with_lists(net, "ReduceMean", net.add("Pow", centred, 2.0), 18, axes)
    return net.add("Div", centred, net.add("Sqrt", net.add("Add", variance, 0.1)))


def _pool(net, x, shape, made):
    kind, more = _pick(net, ("MaxPool", {}), ("AveragePool", {"count_include_pad": _pick(net, 0, 1)}))
    kernel = net.rng.integers(2, 4, 2).tolist()
    more |= _since(net, 10, ceil_mode=_pick(net, 0, 1))
    return net.add(kind, x, kernel_shape=kernel, **_window(net, 1), **more)


def _resize(net, x, shape, made):
    scales = [1.0, 1.0, _pick(net, 1, 2, 1.5, 0.5), _pick(net, 2, 2, 3, 0.75)]
    if net.opset < 11:
        kind, factors = ("Resize", scales) if net.opset == 10 else ("Upsample", np.maximum(scales, 1))
        return net.add(kind, x, factors, mode=_pick(net, "nearest", "linear"))
    how = _pick(net, "half_pixel", "asymmetric", "align_corners")
    mode = _pick(net, "nearest", "nearest", "linear", "cubic")
    sizes = [max(int(size * scale), 2) for size, scale in zip(shape[2:], scales[2:], strict=True)]
    unused = ["" if net.opset >= 13 else np.zeros(0)] * 2
    return net.add("Resize", x, *unused, [*shape[:2], *sizes], mode=mode, coordinate_transformation_mode=how)


def _pad(net, x, shape, made):
    pads = _pick(net, [0, 0, 1, 1, 0, 0, 1, 2], [0, 0, 0, 0, 0, 4, 0, 0], [0, 1, 0, 2, 0, 0, 1, 0])
    if net.rng.random() < 0.3 and min(shape[1:]) > 4:
        return with_lists(net, "Pad", x, 11, {"pads": pads}, mode=_pick(net, "edge", "reflect"))
    pads = _pick(net, pads, pads, [0, 0, -1, 1, 0, 0, 1, -1])
    return with_lists(net, "Pad", x, 11, {"pads": pads, "value": _pick(net, 0.0, 0.0, 1.5)})


def _slice(net, x, shape, made):
    axis = _pick(net, 1, 1, 2, 3)
    if net.rng.random() < 0.3:
        return _pick(net, *net.add("Split", x, axis=axis, outputs=2, **_since(net, 18, num_outputs=2)))
    start, end, step = _pick(net, (1, 99, 1), (0, 4, 1), (0, 99, 2), (-1, -99, -1))
    bounds = {"starts": [start], "ends": [end], "axes": [axis], **_since(net, 10, steps=[step])}
    return with_lists(net, "Slice", x, 10, bounds)


def _concat(net, x, shape, made):
    others = [_pick(net, *made), net.conv(x, shape[1], 1)]
    return net.add("Concat", x, *others[: _pick(net, 1, 2)], axis=_pick(net, 1, 1, 0, 2, 3))


def _cross_stage(net, x, shape, made):
    """Convolutions read some of the pieces that are joined."""
    if shape[1] % 2:
        raise StopIteration
    pieces = net.add("Split", x, axis=1, outputs=2, **_since(net, 18, num_outputs=2))
    for _ in range(_pick(net, 1, 2)):
        source = _pick(net, pieces[-1], pieces[0], net.add("Concat", *pieces, axis=1))
        pieces.append(_conv(net, source, net.values[source].shape, made))
    return net.add("Concat", *pieces, axis=1)


def _rearranged(net, x, shape, made):
    n, c, h, w = shape
    match net.rng.integers(4):
        case 0:
            return net.add("Transpose", x, perm=net.rng.permutation(4).tolist())
        case 1:
            return net.add(
                "Reshape", x, _pick(net, [n, c, w, h], [n, 1, c * h, w], [n, c * h * w, 1, 1], [n, c, -1, 1])
            )
        case 2:
            return net.add("DepthToSpace", x, blocksize=2, **_since(net, 11, mode=_pick(net, "DCR", "CRD")))
    halves = net.add("Reshape", x, [n, 2, -1, h, w])
    return net.add("Reshape", net.add("Transpose", halves, perm=[0, 2, 1, 3, 4]), list(shape))


def _product(net, x, shape, made):
    if net.rng.random() < 0.5:
        return net.add("MatMul", x, net.weights(shape[3], _pick(net, 3, 8), scale=0.4))
    scores = net.add("MatMul", x, net.add("Transpose", x, perm=[0, 1, 3, 2]))
    return net.add("Softmax", net.add("Tanh", scores), axis=_pick(net, 1, -1))


_state = onnxruntime.capi.onnxruntime_pybind11_state
_REFUSALS = (_state.Fail, _state.InvalidArgument, _state.RuntimeException)
_OPERATORS = (
    *(_conv, _conv, _separable, _gate, _transposed, _unary, _unary, _with_constant, _with_other, _with_other),
    *(_normalised, _pool, _resize, _pad, _slice, _concat, _rearranged, _rearranged, _product),
    *(_with_folded, _cross_stage),
)
