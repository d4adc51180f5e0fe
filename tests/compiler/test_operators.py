"""ONNX's operators against ONNX Runtime, on seeded inputs. NumPy stands in for the kernels."""

import itertools

import numpy as np
import pytest

from tests.compiler.reading import interpreted, steps_of
from tests.model.graphs import Net
from tuner import InputError, Model
from tuner.compiler.readers.onnx.operators.reductions import REDUCTIONS

SEEDS = range(6)
EXTREMES = np.float32([-np.inf, -1e30, -200, -1, -1e-6, 0, 1e-6, 0.5, 1, 200, 1e30, np.inf, np.nan])


def assert_alike(net, folder, outputs, *, on_device=False):
    """Infinities and NaN must be where ONNX Runtime has them, and whole numbers must be exact."""
    outputs = [outputs] if isinstance(outputs, str) else outputs
    path = net.save(folder, *outputs)
    found = Model(path, device="cpu").run(None, net.feed) if on_device else interpreted(path, net.feed)
    for name, y in zip(outputs, found, strict=True):
        theirs = net.values[name]
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(y.astype(theirs.dtype), theirs, 1e-4, 2e-5, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(y.astype(theirs.dtype), theirs, name, strict=True)


def shuffled(net, values):
    """Returns a tensor of these values whose axes lie in memory in any order."""
    order = net.rng.permutation(values.ndim)
    stored = net.given(np.ascontiguousarray(values.transpose(order)))
    return net.add("Transpose", stored, perm=np.argsort(order).tolist())


def drawn(net, element="float32", least_axes=1):
    """Returns a tensor of any shape with many ties, its shape and one of its axes."""
    shape = net.rng.integers(1, 6, net.rng.integers(least_axes, 5)).tolist()
    axis = int(net.rng.integers(-len(shape), len(shape)))
    return shuffled(net, net.rng.integers(-3, 4, shape).astype(element)), shape, axis


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        *((kind, {}) for kind in ("Softplus", "Softsign", "Mish", "Reciprocal", "Selu", "IsInf", "IsNaN")),
        *((kind, {"alpha": 0.5}) for kind in ("Elu", "Selu", "ThresholdedRelu", "Swish")),
        ("Shrink", {"bias": 0.25, "lambd": 0.5}),
        ("IsInf", {"detect_negative": 0}),
        ("IsInf", {"detect_positive": 0, "detect_negative": 0}),
    ],
)
def test_functions_hold_at_the_ends_of_the_range(tmp_path, kind, attributes):
    net = Net(opset=24)
    assert_alike(net, tmp_path, net.add(kind, net.given(EXTREMES), **attributes))


@pytest.mark.parametrize("element", ["int32", "int64"])
def test_whole_numbers_keep_every_digit(tmp_path, element):
    net = Net()
    x, by = (net.given(np.array(one, element)) for one in ([[2**30 + 1], [-(2**30) - 3], [7]], [3, -5, 1]))
    small = net.given(np.array([[-3], [-1], [1], [2], [3]], element))
    outputs = [
        *(net.add(kind, x, by) for kind in ("Div", "Mod", "Min", "Max", "Equal")),
        net.add("Mod", x, by, fmod=1),
        net.add("Pow", small, net.given(np.array([0, 1, 19, -1, -2]))),
        net.add("Pow", net.given(np.array([[-1], [0], [1]], element)), net.given(np.array([64, 65, 128]))),
        net.add("Pow", net.input(3), by),
        net.add("Pad", x, [1, 0, 0, 2], net.given(np.array(np.iinfo(element).max - 1, element))),
        net.add("Pad", x, [1, 0, 0, 2], np.array(np.iinfo(element).max - 1, element)),
    ]
    assert_alike(net, tmp_path, outputs)


@pytest.mark.slow
def test_no_division_of_whole_numbers_stops_the_process(tmp_path):
    net = Net()
    x, by = net.given(np.int32([-(2**31), 7, 7])), net.given(np.ones(3, np.int32))
    path = net.save(tmp_path, net.add("Div", x, by), net.add("Mod", x, by))
    found = Model(path, device="cpu").run(None, net.feed | {by: np.int32([-1, -1, 0])})
    assert [y.tolist() for y in found] == [[-(2**31), -7, 0], [0, 0, 0]]


@pytest.mark.parametrize(("kind", "opset"), list(itertools.product(REDUCTIONS, (11, 18))))
def test_reductions(tmp_path, kind, opset):
    for seed in SEEDS:
        net = Net(seed, opset)
        x, shape, _ = drawn(net, "int32" if seed % 2 and "L" not in kind else "float32")
        x = net.add("Abs", x) if kind == "ReduceLogSum" else x
        axes, keep = [axis for axis in range(-len(shape), 0) if net.rng.random() < 0.5], seed % 3 == 0
        if opset == 11:
            y = net.add(kind, x, keepdims=keep, **{"axes": axes} if axes else {})
        else:
            y = net.add(kind, x, np.array(axes, np.int64), keepdims=keep, noop_with_empty_axes=seed < 3)
        assert_alike(net, tmp_path, y)


@pytest.mark.slow
def test_sums_of_exponentials_and_of_squares_do_not_overflow(tmp_path):
    net = Net()
    x = np.float32([[500, 499], [-500, -np.inf], [np.inf, 0], [-np.inf, -np.inf]])
    y = net.add("ReduceLogSumExp", net.given(x), [1], keepdims=0)
    unit = net.add("LpNormalization", net.given(np.float32([[3e30, 4e30], [3e-30, 4e-30], [0, 0]])))
    sums, units = Model(net.save(tmp_path, y, unit), device="cpu").run(None, net.feed)
    np.testing.assert_allclose(sums, np.logaddexp(*x.T), 1e-6)
    np.testing.assert_allclose(units, [[0.6, 0.8], [0.6, 0.8], [0, 0]], 1e-6)


@pytest.mark.parametrize("opset", [12, 19])
@pytest.mark.parametrize("seed", SEEDS)
def test_operators_along_one_axis(tmp_path, seed, opset):
    net = Net(seed, opset)
    x, shape, axis = drawn(net)
    first, second = seed % 2, seed // 2 % 2
    outputs = [
        *(net.add(kind, x, axis=axis) for kind in ("LogSoftmax", "Hardmax")),
        *(
            net.add(kind, x, axis=axis, keepdims=first, select_last_index=second)
            for kind in ("ArgMax", "ArgMin")
        ),
        net.add("LpNormalization", x, axis=axis, p=1 + first),
        net.add("CumSum", x, axis, exclusive=first, reverse=second),
        *net.add("TopK", x, [net.rng.integers(shape[axis]) + 1], axis=axis, largest=first, outputs=2),
    ]
    assert_alike(net, tmp_path, outputs)


def long_axes(seed, length, count):
    net = Net(seed)
    values = net.rng.integers(-50, 50, (2, length)).astype("int64" if seed % 3 == 2 else "float32")
    x = shuffled(net, values)
    sums = net.add("CumSum", x, 1, exclusive=seed % 2, reverse=seed // 2 % 2)
    if values.dtype.kind == "f":  # so many are infinite that they tie with the padding
        x = net.given(np.where(net.rng.random(values.shape) < 0.9, (-1) ** seed * np.inf, values).astype("f"))
    return net, [sums, *net.add("TopK", x, [count], largest=seed % 2, outputs=2)]


@pytest.mark.parametrize(
    ("seed", "length", "count"),
    [(0, 65, 65), (1, 257, 64), (2, 1031, 1), (3, 2311, 7), (4, 601, 99), (5, 5003, 30)],
)
def test_long_axes_take_several_levels(tmp_path, seed, length, count):
    net, outputs = long_axes(seed, length, count)
    assert_alike(net, tmp_path, outputs)


@pytest.mark.slow
def test_long_axes_on_a_device(tmp_path):
    net, outputs = long_axes(1, 601, 20)
    assert_alike(net, tmp_path, outputs, on_device=True)


def test_a_long_axis_costs_far_less_than_its_pairs_and_none_are_stored(tmp_path):
    net, outputs = long_axes(1, 24000, 300)
    steps = steps_of(net.save(tmp_path, *outputs), net.feed)
    assert max(step.out.storage.size for step in steps) < 2 * 25000
    assert sum(step.source.operations(step) for step in steps) < 2 * 24000**2 / 50


def test_a_nan_is_the_largest_and_spoils_only_the_sums_after_it(tmp_path):
    net = Net()
    x = net.given(np.where(np.arange(300) == 200, np.nan, np.arange(300)).astype(np.float32))
    outputs = net.add("ArgMax", x), net.add("TopK", x, [2], outputs=2)[1], net.add("CumSum", x, 0)
    first, top, sums = interpreted(net.save(tmp_path, *outputs), net.feed)
    assert (first.tolist(), top.tolist()) == ([200], [200, 299])
    np.testing.assert_array_equal(sums, np.cumsum(net.feed[x]))


@pytest.mark.parametrize("seed", SEEDS)
def test_normalisations(tmp_path, seed):
    net = Net(seed, 23)
    shape = (2, 6, *net.rng.integers(2, 5, 1 + seed % 3))
    x = shuffled(net, net.weights(*shape))
    outputs = [
        net.add("RMSNormalization", x, net.weights(*shape[seed % 3 :]), axis=seed % 3, epsilon=0.1),
        net.add("GroupNormalization", x, *net.weights(2, 6), num_groups=(1, 2, 3, 6)[seed % 4]),
        net.add("InstanceNormalization", x, *net.weights(2, 6), epsilon=0.1),
        net.add("MeanVarianceNormalization", x, axes=[0, 2]),
    ]
    assert_alike(net, tmp_path, outputs)


def test_group_normalization_had_a_scale_for_each_group_before_set_21(tmp_path):
    net, by_group = Net(opset=21), np.float32([[2, 3], [5, 7]])
    y = net.add("GroupNormalization", net.input(2, 6, 4), *by_group.repeat(3, axis=1), num_groups=2)
    net.opset = 18
    with pytest.raises(InputError, match="must each have 2 values"):
        interpreted(net.save(tmp_path, y), net.feed)
    net.constants = dict(zip(net.constants, by_group, strict=True))
    assert_alike(net, tmp_path, y)


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_indexing(tmp_path, seed, constant):
    net = Net(seed)
    x, shape, axis = drawn(net, "float32" if seed % 2 else "int64", 2)
    rng, held = net.rng, (lambda values: values) if constant else net.given
    covered = [4 if at == axis % len(shape) else rng.integers(size) + 1 for at, size in enumerate(shape)]
    batch = int(rng.integers(len(shape)))
    sizes = np.array(shape[batch : rng.integers(batch, len(shape)) + 1])
    picked = net.add("GatherElements", x, held(rng.integers(-shape[axis], shape[axis], covered)), axis=axis)
    outputs = [
        picked,
        net.add("Gather", picked, held(rng.integers(-4, 4, (2, 3)[: seed % 3], np.int64)[...]), axis=axis),
        net.add(
            "GatherND",
            x,
            held(rng.integers(-sizes, sizes, (*shape[:batch], 2, 3, len(sizes)))),
            batch_dims=batch,
        ),
        net.add("Tile", x, rng.integers(1, 4, len(shape))),
        net.add("Trilu", x, held(np.array(rng.integers(-3, 4))), upper=seed // 2 % 2),
        net.add("OneHot", net.add("Cast", x, to=7), 2, held(np.float32([-1, 5])), axis=axis),
    ]
    assert_alike(net, tmp_path, outputs)


@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(tmp_path, mode, padding, corners):
    for space in [(4, 5), (2, 7), *[(3, 2, 4)] * (mode != "cubic")]:
        net = Net(opset=20)
        grid = net.given(net.weights(2, *[5] * len(space), len(space), scale=1.5))
        x = shuffled(net, net.weights(2, 3, *space))
        assert_alike(
            net,
            tmp_path,
            net.add("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=corners),
        )


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhid,bhjd->bhij", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("bqc, bchw -> bqhw", [(1, 32, 16), (1, 16, 12, 12)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("iij,jk->ki", [(3, 3, 2), (2, 4)]),
        ("ab,cd->ca", [(2, 3), (4, 5)]),
        ("ij,ij->ij", [(2, 1), (2, 3)]),
        ("i,i", [(5,), (5,)]),
        ("b...a", [(2, 3, 4)]),
        ("ii", [(3, 3)]),
    ],
)
@pytest.mark.parametrize("constant", [False, True])
def test_einsum(tmp_path, equation, shapes, constant):
    net = Net()
    x, *others = (net.weights(*shape) for shape in shapes)
    operands = others if constant else [shuffled(net, one) for one in others]
    assert_alike(net, tmp_path, net.add("Einsum", shuffled(net, x), *operands, equation=equation))


def test_an_einsum_with_weights_is_a_tuned_layer(tmp_path):
    net = Net()
    y = net.add("Einsum", net.input(2, 5, 8), net.weights(8, 3, 4), equation="btc,chd->bhtd")
    assert [step.source.kind for step in steps_of(net.save(tmp_path, y), net.feed)] == ["convolution"]


@pytest.mark.parametrize(
    ("kind", "good", "bad", "attributes", "message"),
    [
        ("Gather", [1], [3], {}, "index 3 is out of range"),
        ("Gather", 1, -4, {}, "index -4 is out of range"),
        ("GatherElements", [[0]], [[0] * 5], {}, "do not fit"),
        ("GatherND", [[0]], [[0, 0, 0]], {}, "do not fit"),
        ("TopK", [1], [5], {"outputs": 2}, "top 5 of 4"),
        ("Tile", [1, 1], [2], {}, "a positive count for each of 2 axes"),
        ("CumSum", 0, 2, {}, "no axis 2"),
        ("ReduceSum", [0], [-3], {}, "no axis -3"),
        ("Einsum", np.ones(4), np.ones(5), {"equation": "ij,j"}, "do not fit 'ij,j'"),
        ("Einsum", np.ones(4), np.ones((4, 1)), {"equation": "ij,j"}, "no equation for inputs"),
    ],
)
def test_an_operand_that_does_not_fit_is_named(tmp_path, kind, good, bad, attributes, message):
    net = Net()
    y = np.ravel(net.add(kind, net.input(3, 4), good, **attributes))[0].item()
    net.constants["constant_0"] = np.array(bad, net.constants["constant_0"].dtype)
    with pytest.raises(InputError, match=message):
        interpreted(net.save(tmp_path, y), net.feed)
