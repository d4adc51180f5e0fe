"""Winograd's transforms and the GEMM reshapes, each alone against NumPy."""

import csv
import itertools
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from tuner import Layer
from tuner.kernels.core.plan import Plan
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.spaces import make_space
from tuner.kernels.methods.winograd.stages import tile_size, tiling
from tuner.kernels.methods.winograd.transforms import transforms

pytestmark = pytest.mark.slow

# Arm Compute Library's input-transform configurations, with the tile counts that it gives them.
ROWS = list(
    csv.DictReader(Path(__file__).with_name("winograd-transform-shapes.csv").read_text().splitlines())
)


def plan_for(executor, layer, method, **wanted):
    space = make_space(layer, method, executor.target)
    params = space.nearest({**space.default, **wanted})
    assert all(params[name] == value for name, value in wanted.items() if name != "pass_mb")
    return make_plan(layer, method, params, executor.target)


def run_alone(executor, plan, kernel, **given):
    """Runs one kernel on the given arrays, and returns the buffer that it writes."""
    launch = next(launch for launch in plan.prepare + plan.run if launch.kernel == kernel)
    buffers = [plan.buffer(arg) for arg in launch.args if isinstance(arg, str)]
    memory = {buffer.name: executor.allocate(buffer) for buffer in buffers}
    for name, values in given.items():
        executor.write(memory[name], [values])
    executor.load(Plan(run=(launch,)), memory).launch()
    written = buffers[0]
    values = executor.read(memory[written.name], written.element, 0, int(np.prod(written.shape)))
    return values.reshape(written.shape)


def matrices(layer, tile, which):
    return [
        np.array(getattr(transforms(m, r), which), float)
        for m, r in zip(tile_size(tile), layer.kernel, strict=True)
    ]


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def assert_close(given, wanted):
    np.testing.assert_allclose(given, wanted, rtol=0, atol=2e-6 * np.abs(wanted).max())


@pytest.mark.parametrize(("tile", "kernel"), [(1, 1), (2, 3), (4, 3), (6, 3), (2, 5), (4, 5), (2, 7)])
def test_the_matrices_compute_a_correlation_exactly(tile, kernel):
    inputs, filters, outputs = (np.array(matrix, object) for matrix in transforms(tile, kernel))
    data = np.array([Fraction(7**i % 23, 3) for i in range(tile + kernel - 1)])
    taps = np.array([Fraction(5**i % 19 - 9) for i in range(kernel)])
    assert list(outputs @ ((filters @ taps) * (inputs @ data))) == [
        data[i : i + kernel] @ taps for i in range(tile)
    ]


def test_there_are_33_configurations():
    assert len(ROWS) == 33


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@pytest.mark.parametrize("row", ROWS, ids=lambda row: "-".join(row.values()))
def test_input_transform(executor, row, layout):
    batch, channels, height, width, pad = (
        int(row[name]) for name in ("batch", "channels", "height", "width", "pad")
    )
    layer = Layer(
        height, width, channels, channels, tile_size(row["kernel"]), batch, padding=pad, layout=layout
    )
    tiles = tiling(layer, row["tile"])
    counts = int(row["tiles_h"]), int(row["tiles_w"]), int(row["tile_elements"])
    assert (tiles.tiles_h, tiles.tiles_w, tiles.elements) == counts

    x = noise(batch, height, width, channels)
    plan = plan_for(executor, layer, "winograd", tile=row["tile"], pass_mb=4096)
    given = run_alone(
        executor, plan, "winograd_input", input=x if layout == "nhwc" else x.transpose(0, 3, 1, 2)
    )
    left, right = matrices(layer, row["tile"], "input")
    step, size = tile_size(row["tile"])[0], len(left)
    padded = np.pad(x, [(0, 0), (pad, size), (pad, size), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))
    wanted = left @ windows[:, ::step, ::step][:, : counts[0], : counts[1]] @ right.T
    wanted = wanted.reshape(-1, channels, size * size).transpose(2, 0, 1)
    assert_close((given if layout == "nhwc" else given.swapaxes(1, 2))[:, : tiles.tiles], wanted)


PAIRS = [((3, 3), "4x4"), ((3, 3), "6x6"), ((5, 5), "2x2"), ((1, 7), "1x2"), ((5, 1), "4x1")]


@pytest.mark.parametrize(("kernel", "tile"), PAIRS)
def test_filter_transform(executor, kernel, tile):
    layer = Layer(9, 9, 5, 3, kernel)
    weights = noise(*layer.weight_shape)
    given = run_alone(
        executor, plan_for(executor, layer, "winograd", tile=tile), "winograd_filter", weights=weights
    )
    left, right = matrices(layer, tile, "filter")
    assert_close(given, (left @ weights @ right.T).reshape(3, 5, -1).T)


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@pytest.mark.parametrize(("kernel", "tile"), PAIRS)
def test_output_transform_adds_bias_activates_and_crops(executor, kernel, tile, layout):
    layer = Layer(11, 13, 2, 4, kernel, batch=2, bias=True, activation="relu", layout=layout)
    tiles, plan = tiling(layer, tile), plan_for(executor, layer, "winograd", tile=tile)
    products, epilogue = noise(*plan.buffer("products").shape), noise(2, 4)
    given = run_alone(executor, plan, "winograd_output", products=products, epilogue=epilogue)
    left, right = matrices(layer, tile, "output")
    by_tile = (products.transpose(1, 2, 0) if layout == "nhwc" else products.T)[: tiles.tiles]
    blocks = left @ by_tile.reshape(2, tiles.tiles_h, tiles.tiles_w, 4, left.shape[1], -1) @ right.T
    image = blocks.transpose(0, 1, 4, 2, 5, 3).reshape(2, tiles.tiles_h * len(left), -1, 4)
    wanted = np.maximum(image[:, : layer.out_height, : layer.out_width] + epilogue[0], 0)
    assert_close(given if layout == "nhwc" else given.transpose(0, 2, 3, 1), wanted)


def in_blocks(matrix, size, k0, abreast, lines_run_along_k, interleave):
    """A (rows, depth) matrix in ACL's block order. NaN marks the places that hold no element of it."""
    rows, steps = -(-len(matrix) // (size * abreast)), -(-matrix.shape[1] // k0)
    padded = np.full((rows * abreast * size, steps * k0), np.nan)
    padded[: len(matrix)] = 0
    padded[: len(matrix), : matrix.shape[1]] = matrix
    blocks = padded.reshape(rows, abreast, size, steps, k0).transpose(0, 3, 1, 2, 4)
    blocks = blocks if lines_run_along_k else blocks.swapaxes(3, 4)
    return (blocks.swapaxes(2, 3) if interleave else blocks).reshape(rows, size * k0 * steps * abreast)


@pytest.mark.parametrize(("transpose_rhs", "interleave"), list(itertools.product([0, 1], [0, 1])))
def test_gemm_reshapes(executor, transpose_rhs, interleave):
    layer = Layer(3, 7, 10, 14, 1)
    flags = {"transpose_rhs": transpose_rhs, "interleave_rhs": interleave, "interleave_lhs": interleave}
    plan = plan_for(executor, layer, "gemm", form="reshaped", m0=2, n0=3, k0=4, v0=4, h0=2, **flags)
    x, weights = noise(21, 10), noise(14, 10)

    lhs = run_alone(executor, plan, "reshape_lhs", input=x)[0]
    wanted = in_blocks(x, 2, 4, 4, transpose_rhs, interleave)  # exactly one side is transposed
    assert lhs.shape == wanted.shape == (3, 96)
    np.testing.assert_array_equal(lhs[~np.isnan(wanted)], wanted[~np.isnan(wanted)])

    rhs = run_alone(executor, plan, "pack_weights", weights=weights)
    wanted = in_blocks(weights, 3, 4, 2, transpose_rhs, interleave)
    np.testing.assert_array_equal(rhs.reshape(3, 72), np.nan_to_num(wanted))
