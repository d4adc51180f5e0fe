"""A model of each method's time, too large to read, labels made-up layers for a small tree to learn.

A few hundred layers leave wide gaps, in which a tree's thresholds would fall by chance. The model is a sum of
costs that grow with the layer, which extrapolates sensibly, corrected by a forest of randomised trees.
"""

from collections.abc import Mapping
from functools import cache, lru_cache

import numpy as np

from tuner.kernels.core.layer import Layer
from tuner.kernels.methods.registry import METHODS, applies
from tuner.selection.samples import Floats, LayerSamples, Mask, feature_rows

Sizes = Mapping[str, Floats]  # by name, for each of several layers

_PER_LAYER = 14
_MOST_LAYERS = 3000
_PLENTY = 300  # measured layers; more leave smaller gaps, so fewer made-up layers and trees will do
_SPREAD = 0.7  # of a made-up layer's channels about those of a measured one, in doublings
_IMAGE_SPREAD = 0.5  # likewise, of the image's sides
_RESHAPED = 0.15  # the share of made-up layers that are made 1-D; likewise dilated, and strided
_DILATIONS = (2, 4, 8)
_TREES = 12
_MIN_LEAF_LAYERS = 2
_SEED = 0
_OF_THE_WINDOW = tuple(f"{name}_{axis}" for name in ("kernel", "stride", "dilation") for axis in "hw")


def made_up_layers(samples: LayerSamples) -> tuple[Floats, Floats]:
    """Returns the features and predicted regrets of layers like the measured, in other sizes and shapes."""
    rng = np.random.default_rng(_SEED)
    count = len(samples.layers)
    parents = np.resize(rng.permutation(count), min(_PER_LAYER * count, _share(_MOST_LAYERS, count)))
    sizes = _reshaped(_resized({name: column[parents] for name, column in samples.sizes.items()}, rng), rng)
    runs = ~np.isnan(samples.regrets[parents]) & _applicable(samples, sizes)
    features, kept = feature_rows(sizes), runs.any(axis=1)
    times = np.where(runs, _log_times(samples, sizes, features), np.nan)[kept]
    return features[kept], times - np.nanmin(times, axis=1, keepdims=True)


def _share(most: int, measured: int) -> int:
    return max(most * _PLENTY**2 // max(measured, _PLENTY) ** 2, most // 6)


def _reshaped(sizes: Sizes, rng: np.random.Generator) -> Sizes:
    """Makes some layers 1-D, some dilated and some strided, which keeps the work but changes the winners.

    Few networks have such layers, so without these a leaf would not show what its ranking does on them.
    """
    new, count = dict(sizes), len(sizes["groups"])
    flat, dilated = (rng.random((2, count)) < _RESHAPED) & (sizes["kernel_h"] * sizes["kernel_w"] > 1)
    for height, width in (("kernel_h", "kernel_w"), ("out_height", "out_width")):
        new[height] = np.where(flat, 1, sizes[height])
        new[width] = np.where(flat, sizes[height] * sizes[width], sizes[width])
    dilation = rng.choice(_DILATIONS, count)
    for axis in "hw":
        kernel = new[f"kernel_{axis}"]
        new[f"dilation_{axis}"] = np.where(dilated & (kernel > 1), dilation, sizes[f"dilation_{axis}"])
        new[f"span_{axis}"] = (kernel - 1) * new[f"dilation_{axis}"] + 1
    strided = rng.random(count) < _RESHAPED
    for axis, length in (("h", "out_height"), ("w", "out_width")):
        stride = sizes[f"stride_{axis}"]
        new[f"stride_{axis}"] = np.where(strided & (stride == 1) & (new[length] > 1), 2, stride)
    new["kernel_side"] = np.minimum(new["kernel_h"], new["kernel_w"])
    return new


def _applicable(samples: LayerSamples, sizes: Sizes) -> Mask:
    """Tells which methods apply, by each layer's window and whether it has groups."""
    columns = [sizes[name] for name in _OF_THE_WINDOW]
    windows = np.column_stack([*columns, np.minimum(sizes["groups"], 2)]).astype(int).tolist()
    dtype, layout = samples.layers[0].dtype, samples.layers[0].layout

    @cache
    def accepting(*window: int) -> list[bool]:
        layer = _smallest(dtype, layout, *window)
        return [
            samples.own[method].takes(layer, _OF_THE_WINDOW)
            if method in samples.own
            else method in METHODS and applies(layer, method)
            for method in samples.methods
        ]

    return np.array([accepting(*window) for window in windows])


@lru_cache(maxsize=4096)
def _smallest(dtype: str, layout: str, *window: int) -> Layer:
    kernel_h, kernel_w, stride_h, stride_w, dilation_h, dilation_w, groups = window
    return Layer(
        height=1,
        width=1,
        in_channels=groups,
        out_channels=groups,
        kernel=(kernel_h, kernel_w),
        stride=(stride_h, stride_w),
        padding=((kernel_h - 1) * dilation_h, 0, (kernel_w - 1) * dilation_w, 0),
        dilation=(dilation_h, dilation_w),
        groups=groups,
        dtype=dtype,
        layout=layout,
    )


def _resized(sizes: Sizes, rng: np.random.Generator) -> Sizes:
    """A size of 1 stays, so a depthwise or 1-D layer is still one."""
    resized = dict(sizes)
    image, inputs, outputs = rng.normal(size=(3, len(sizes["groups"])))
    for name, doublings in (
        ("out_height", _IMAGE_SPREAD * image),
        ("out_width", _IMAGE_SPREAD * image),
        ("group_in_channels", _SPREAD * inputs),
        ("group_out_channels", _SPREAD * outputs),
    ):
        resized[name] = np.where(sizes[name] > 1, np.maximum(np.round(sizes[name] * 2**doublings), 1), 1)
    for name in ("in_channels", "out_channels"):
        resized[name] = resized[f"group_{name}"] * sizes["groups"]
    return resized


def _log_times(samples: LayerSamples, sizes: Sizes, features: Floats) -> Floats:
    """Returns a column for each method. Only the differences within a row mean anything."""
    from sklearn.ensemble import ExtraTreesRegressor  # type: ignore[import-untyped]
    from sklearn.linear_model import LinearRegression  # type: ignore[import-untyped]

    measured = samples.regrets + np.log(samples.best_us)[:, None]
    runs = ~np.isnan(measured)
    known, wanted = _costs(samples.sizes), _costs(sizes)
    errors, times = np.full(measured.shape, np.nan), np.zeros((len(features), len(samples.methods)))
    methods = np.flatnonzero(runs.any(axis=0))
    for method in methods:
        rows = runs[:, method]
        shares = known[rows] / np.exp(measured[rows, method])[:, None]  # so that errors are relative
        scale = np.where(shares.any(axis=0), shares.max(axis=0), 1)  # a method's layers may all lack a cost
        model = LinearRegression(fit_intercept=False, positive=True).fit(shares / scale, np.ones(len(shares)))
        prices = model.coef_ / scale
        errors[rows, method] = measured[rows, method] - np.log(known[rows] @ prices)
        times[:, method] = np.log(wanted @ prices)

    # An error that a layer's methods share changes no choice. Those that nearly always run tell what it is.
    steady = runs & (runs.mean(axis=0) > 0.9)
    steady = np.where(steady.any(axis=1, keepdims=True), steady, runs)
    errors -= np.mean(errors, axis=1, keepdims=True, where=steady)
    trees = _share(_TREES, len(measured))
    forest = ExtraTreesRegressor(trees, min_samples_leaf=_MIN_LEAF_LAYERS, random_state=_SEED)
    points, new_points = np.log2(samples.features), np.log2(features)
    for method in methods:
        rows = runs[:, method]
        times[:, method] += forest.fit(points[rows], errors[rows, method]).predict(new_points)
    return times


def _costs(sizes: Sizes) -> Floats:
    """Returns what the time of any convolution kernel may be in proportion to."""
    inputs, outputs, groups = sizes["group_in_channels"], sizes["group_out_channels"], sizes["groups"]
    taps, span = sizes["kernel_h"] * sizes["kernel_w"], np.maximum(sizes["span_h"], sizes["span_w"])
    images = sizes["batch"] * groups
    pixels = images * sizes["out_height"] * sizes["out_width"]
    tiled = images * (sizes["out_height"] + span - 1) * (sizes["out_width"] + span - 1)  # by square tiles
    pairs = inputs * outputs
    return np.column_stack(
        [
            np.ones(len(pixels)),  # launches,
            taps * sizes["stride_h"] * sizes["stride_w"] > 1,  # and one more where the input is no matrix
            pixels * pairs * taps,  # multiplies,
            pixels * pairs * taps / sizes["kernel_side"],  # with one axis transformed,
            pixels * pairs,  # with both,
            tiled * pairs,  # and with the tiles' overlap
            pixels * np.ceil(inputs * taps / 8) * np.ceil(outputs / 8),  # whole blocks of multiplies,
            pixels * np.ceil(inputs / 8) * np.ceil(outputs / 8),  # and with both axes transformed
            pixels * outputs,  # values written,
            pixels * inputs * sizes["stride_h"] * sizes["stride_w"],  # read,
            pixels * inputs * taps,  # unfolded,
            tiled * (inputs + outputs),  # and transformed
            groups * pairs * taps,  # weights,
            groups * pairs * span**2,  # and transformed weights
            inputs * taps,  # the steps of one sum, which bound a layer too small to fill the device
        ]
    )
