"""The pieces of a concatenation are written in place, however often they are read or joined again."""

import pytest

from tests.model.graphs import Net, assert_close
from tests.model.transformers import graph_of
from tuner import Model
from tuner.compiler.interpreter import interpret
from tuner.compiler.passes import final_steps
from tuner.compiler.readers.formats import open_model
from tuner.kernels.core.target import Target


def dense_block(net, x):
    """Each of its four layers takes a launch for its norm, and one for each convolution."""
    pieces = [net.conv(x, 8)]
    for _ in range(4):
        joined = net.add("Concat", *pieces, axis=1)
        channels = net.values[joined].shape[1]
        norm = net.add(
            "BatchNormalization", joined, *net.weights(3, channels), 1 + net.weights(channels) ** 2
        )
        pieces.append(net.conv(net.conv(net.add("Relu", norm), 8, 1), 4))
    return net.add("Concat", *pieces, axis=1), 1 + 4 * 3


def nested_block(net, x):
    joined = net.conv(x, 8)
    for _ in range(4):
        joined = net.add("Concat", joined, net.conv(net.add("Relu", joined), 4), axis=1)
    return joined, 1 + 4 * 2


def pyramid_of_poolings(net, x):
    pieces = [net.conv(x, 8)]
    for _ in range(3):
        pieces.append(net.add("MaxPool", pieces[-1], kernel_shape=[3, 3], pads=[1] * 4))
    return net.add("Concat", *pieces, axis=1), 4


def skip_connection(net, x):
    skip = net.add("Relu", net.conv(x, 8))
    low = net.conv(net.add("MaxPool", skip, kernel_shape=[2, 2], strides=[2, 2]), 8)
    up = net.add("ConvTranspose", low, net.weights(8, 8, 2, 2), strides=[2, 2])
    return net.add("Concat", up, skip, axis=1), 4


BLOCKS = [dense_block, nested_block, pyramid_of_poolings, skip_connection]


def saved(block, folder, batch):
    net = Net()
    joined, launches = block(net, net.input(batch, 3, 6, 6))
    y = net.conv(joined, 5, 1)
    return net, y, net.save(folder, y), launches + 2  # the input becomes NHWC, and a last layer reads it all


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("block", BLOCKS)
def test_joining_takes_no_launch(tmp_path, block, batch):
    net, y, path, launches = saved(block, tmp_path, batch)
    graph = open_model(path).graph("f32", {"x": net.feed["x"].shape}, {})
    steps = final_steps(graph, Target(kind="cpu"))
    assert_close(interpret(graph, steps, net.feed)[0], net.values[y], 1e-5)
    assert len(steps) == launches


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*plainer form")
@pytest.mark.parametrize("block", [dense_block, pyramid_of_poolings])
def test_a_kernel_may_read_one_piece_and_write_another(tmp_path, block):
    net, y, path, _ = saved(block, tmp_path, 2)
    assert_close(Model(path, dtype="f16", device="cpu")(net.feed["x"]), net.values[y], 3e-3)


def random_joins(seed):
    """Tensors of one size are joined, split, pooled and added at random, along either of two axes."""
    net = Net(seed)
    rng, made = net.rng, [net.conv(net.input(seed % 2 + 1, 3, 4, 4), 4)]
    for _ in range(9):
        x, *others = (made[at] for at in rng.integers(len(made), size=rng.integers(2, 5)))
        match rng.integers(8):
            case 0:
                made.append(net.conv(x, int(rng.choice([1, 2, 4])), 1))
            case 1:
                kind = rng.choice(["MaxPool", "AveragePool"])
                made.append(net.add(kind, x, kernel_shape=[3, 2], pads=[1, 0, 1, 1]))
            case 2:
                made.append(net.add("Slice", x, [int(rng.integers(net.values[x].shape[1]))], [99], [1]))
            case 3:
                made.append(net.add("Tanh", net.add("Pad", x, [0, int(rng.integers(3)), 0, 0, 0, 1, 0, 0])))
            case 4:
                wide = net.add("Concat", x, net.add("Sigmoid", x), axis=3)
                made.append(net.add("MaxPool", wide, kernel_shape=[1, 2], strides=[1, 2]))
            case _:
                made.append(net.add("Concat", x, *others, axis=1))
    return net, list(dict.fromkeys([net.add("Concat", *made[-3:], axis=1), made[rng.integers(len(made))]]))


def test_random_joins_mean_what_onnx_runtime_computes(tmp_path):
    for seed in range(150):
        net, outputs = random_joins(seed)
        graph = open_model(net.save(tmp_path, *outputs)).graph("f32", {"x": net.feed["x"].shape}, {})
        for name, y in zip(outputs, interpret(graph, final_steps(graph, Target()), net.feed), strict=True):
            assert_close(y, net.values[name], 1e-5, seed)


def rolled(net, x, axis, shift):
    pieces = (net.add("Slice", x, [start], [end], [axis]) for start, end in ((shift, 99), (0, shift)))
    return net.add("Concat", *pieces, axis=axis)


def test_rolls_along_two_axes_and_the_sum_after_them_are_one_step(tmp_path):
    net = Net()
    y = net.add("Add", rolled(net, rolled(net, net.input(1, 7, 6, 8), 1, 3), 2, -1), "x")
    graph = graph_of(net, tmp_path, y)
    steps = final_steps(graph, Target())
    assert len(steps) == 1
    assert_close(interpret(graph, steps, net.feed)[0], net.values[y], 1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_any_slices_of_one_tensor_are_joined_in_their_order(tmp_path, seed):
    net = Net(seed)
    rng, outputs, x = net.rng, [], net.input(5, 6, 5)
    for _ in range(12):
        source = rng.choice([x, net.add("Pad", x, [0, 1, 0, 0, 0, 1]), rolled(net, x, 1, 2), *outputs]).item()
        axis = int(rng.integers(3))
        bounds = [
            (rng.integers(3), rng.integers(3, 6), rng.choice([1, 1, 2])) for _ in range(rng.integers(1, 4))
        ]
        pieces = (net.add("Slice", source, [start], [end], [axis], [step]) for start, end, step in bounds)
        joined = net.add("Concat", *pieces, axis=axis)
        outputs += [joined] * (min(net.values[joined].shape) > 2)
    graph = graph_of(net, tmp_path, *outputs)
    for name, ours in zip(outputs, interpret(graph, final_steps(graph, Target()), net.feed), strict=True):
        assert_close(ours, net.values[name], 0)
