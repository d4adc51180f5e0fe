"""Parts of transformers, spelled as exporters spell them, and a way to run any configuration of a step."""

import random
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from tests.kernels.emulation import emulated
from tests.model.graphs import Net
from tuner import Choice, Table
from tuner.compiler.choosing import APART, ModelProblems, untuned_choice
from tuner.compiler.lowering import lowered_as
from tuner.compiler.passes import final_steps
from tuner.compiler.planning import plan_model
from tuner.compiler.readers.formats import open_model
from tuner.device.opencl.loaded_model import LoadedModel

LOWEST = np.finfo(np.float32).min
STYLES = ("divided", "guarded", "merged")


def graph_of(net, folder, *outputs, dtype="f32"):
    return open_model(net.save(folder, *outputs)).graph(
        dtype, {name: x.shape for name, x in net.feed.items()}, {}
    )


def given(net, name, values):
    net.feed[name] = net.values[name] = np.asarray(values)
    return name


def linear(net, x, width):
    depth = net.values[x].shape[-1]
    return net.add(
        "Add", net.weights(width), net.add("MatMul", x, net.weights(depth, width, scale=depth**-0.5))
    )


def layer_norm(net, x, spelled=False):
    scale, bias = (net.weights(net.values[x].shape[-1]) for _ in range(2))
    if not spelled:
        return net.add("LayerNormalization", x, scale, bias)
    centred = net.add("Sub", x, net.add("ReduceMean", x, [-1]))
    variance = net.add("ReduceMean", net.add("Pow", centred, 2.0), [-1])
    normal = net.add("Div", centred, net.add("Sqrt", net.add("Add", variance, 1e-5)))
    return net.add("Add", net.add("Mul", normal, scale), bias)


def attend(net, queries, keys, values, mask=None, style="divided"):
    """The operands are (batch, heads, rows, depth). `style` is how an exporter spells it."""
    (batch, heads, rows, depth), keys = (
        net.values[queries].shape,
        net.add("Transpose", keys, perm=[0, 1, 3, 2]),
    )
    if style == "guarded":  # as PyTorch exports scaled_dot_product_attention
        queries, keys = (net.add("Mul", x, depth**-0.25) for x in (queries, keys))
    if style == "merged":
        queries, keys, values = (
            net.add("Reshape", x, [-1, *net.values[x].shape[2:]]) for x in (queries, keys, values)
        )
    scores = net.add("MatMul", queries, keys)
    scores = scores if style == "guarded" else net.add("Div", scores, depth**0.5)
    if mask is not None:
        shape = net.values[scores].shape
        scores = net.add(
            "Reshape", net.add("Add", net.add("Reshape", scores, [batch, heads, rows, -1]), mask), shape
        )
    weights = net.add("Softmax", scores)
    if style == "guarded":
        weights = net.add("Where", net.add("IsNaN", weights), 0.0, weights)
    return net.add("Reshape", net.add("MatMul", weights, values), [batch, heads, rows, -1])


def padding_mask(net, batch, length):
    kept = given(
        net, "mask", (np.arange(length) < net.rng.integers(1, length + 1, (batch, 1))).astype(np.int64)
    )
    dropped = net.add("Sub", 1.0, net.add("Cast", net.add("Unsqueeze", kept, [1, 2]), to=TensorProto.FLOAT))
    return lambda: net.add("Mul", dropped, LOWEST)  # which some exporters repeat in each layer


def bert_block(net, x, heads, mask, style="divided", spelled=False):
    width = net.values[x].shape[-1]
    split = (net.add("Reshape", linear(net, x, width), [0, 0, heads, -1]) for _ in range(3))
    mixed = attend(net, *[net.add("Transpose", one, perm=[0, 2, 1, 3]) for one in split], mask(), style)
    mixed = net.add("Reshape", net.add("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1])
    x = layer_norm(net, net.add("Add", linear(net, mixed, width), x), spelled)
    hidden = linear(net, x, 4 * width)
    curve = net.add("Add", net.add("Erf", net.add("Div", hidden, 2**0.5)), 1.0)
    hidden = net.add("Mul", net.add("Mul", hidden, curve), 0.5)
    return layer_norm(net, net.add("Add", linear(net, hidden, width), x), spelled)


def rotated(net, x, share=1):
    """A rotary embedding of this share of each head, as the library transformers spells it."""
    *_, rows, depth = net.values[x].shape
    turning = int(depth * share)

    def piece(start, end, of=x):
        return net.add("Slice", of, [start], [end], [3])

    first = x if share == 1 else piece(0, turning)
    low, high = piece(0, turning // 2, first), piece(turning // 2, turning, first)
    crossed = net.add("Concat", net.add("Neg", high), low, axis=3)
    y = net.add("Add", *(net.add("Mul", one, net.weights(rows, turning)) for one in (first, crossed)))
    return y if share == 1 else net.add("Concat", y, piece(turning, depth), axis=3)


def rotary_attention(net, x, heads, shared, depth, style="divided", share=1):
    """Returns its result, and its keys and values before `shared` heads each repeat them."""
    batch, rows, _ = net.values[x].shape

    def projected(count):
        split = net.add("Reshape", linear(net, x, count * depth), [0, 0, count, depth])
        return net.add("Transpose", split, perm=[0, 2, 1, 3])

    def repeated(one):
        wider = net.add("Expand", net.add("Unsqueeze", one, [2]), [1, 1, shared, 1, 1])
        return net.add("Reshape", wider, [batch, heads, rows, depth])

    queries, keys = (rotated(net, projected(count), share) for count in (heads, heads // shared))
    values = projected(heads // shared)
    return attend(net, queries, repeated(keys), repeated(values), style=style), keys, values


def random_attention(seed, depths, lengths=(1, 7, 20, 70)):
    """Returns a net and its output. Some rows have no key at all, where the style allows that."""
    net = Net(seed)
    rng, style = net.rng, STYLES[seed % 3]
    batch, heads, rows, count = rng.choice([1, 2]), rng.choice([1, 3]), *rng.choice(lengths, 2)
    shapes = zip((rows, count, count), rng.choice(depths, 2)[[0, 0, 1]], strict=True)
    packed = [
        net.input(batch, length, heads, depth, name=f"x{at}") for at, (length, depth) in enumerate(shapes)
    ]
    bias = net.weights(*[size if rng.random() < 0.6 else 1 for size in (batch, heads, rows)], count)
    bias[rng.random(bias.shape) < 0.4] = -np.inf if style == "guarded" else LOWEST
    mask = (None, bias, given(net, "mask", bias))[seed // 3 % 3]
    operands = (net.add("Transpose", net.add("Relu", x), perm=[0, 2, 1, 3]) for x in packed)
    y = net.add("Tanh", attend(net, *operands, mask, style))
    return net, net.add("Transpose", y, perm=[0, 2, 1, 3]) if seed % 2 else y


def group_norm(net, x):
    """It is spelled over a reshaped tensor, as PyTorch exports it."""
    shape = net.values[x].shape
    grouped = net.add("Reshape", x, [shape[0], 2, -1])
    centred = net.add("Sub", grouped, net.add("ReduceMean", grouped, [2]))
    deviation = net.add(
        "Sqrt", net.add("Add", net.add("ReduceMean", net.add("Mul", centred, centred), [2]), 1e-5)
    )
    return net.add(
        "Mul", net.add("Reshape", net.add("Div", centred, deviation), shape), net.weights(shape[1], 1, 1)
    )


def of_moments(net, x):
    mean, square = (net.add("ReduceMean", one, [2, 3]) for one in (x, net.add("Mul", x, x)))
    variance = net.add("Sub", square, net.add("Mul", mean, mean))
    return net.add("Div", net.add("Sub", x, mean), net.add("Sqrt", net.add("Add", variance, 0.1)))


NORMS = {
    "softmax": lambda net, x: net.add("Softmax", x, axis=net.rng.integers(1, 4)),
    "layer": layer_norm,
    "spelled layer": lambda net, x: layer_norm(net, net.add("Add", x, net.add("Relu", x)), spelled=True),
    "root mean square": lambda net, x: net.add(
        "Div", x, net.add("Sqrt", net.add("ReduceMean", net.add("Pow", x, 2.0), [1]))
    ),
    "group": group_norm,
    "instance": of_moments,
}


def run_drawn(executor, target, graph, feed, seed, fixed=None):
    """Every step that is no convolution gets random parameters. Returns the outputs, and the steps' kinds."""
    model, rng = ModelProblems(final_steps(graph, target), target), random.Random(seed)

    def drawn(step):
        source = step.source
        if source.layer:
            return APART if step in model.pairs else untuned_choice(step, Table(target))
        params = source.space(step, target).draw(rng, (fixed or {}).get(source.kind))
        print(source.description(step), params)
        return Choice(method=source.kind, params=params)

    plan = plan_model(graph, lowered_as(model, target, drawn), target)
    if "mma" in target.features and "mma" not in executor.target.features:
        plan = replace(plan, steps=tuple(replace(step, plan=emulated(step.plan)) for step in plan.steps))
    return LoadedModel(executor, plan).run(feed, list(plan.outputs)), [one.source.kind for one in model.steps]
