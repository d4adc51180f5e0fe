"""Seeded random layers that are small but awkward."""

from tuner import InputError, Layer
from tuner.kernels.core.layer import ACTIVATIONS, DTYPES, LAYOUTS
from tuner.kernels.core.limits import Limits
from tuner.kernels.methods.registry import METHOD_NAMES, applies
from tuner.kernels.methods.spaces import make_space

KINDS = [
    (method, dtype, layout)
    for method in METHOD_NAMES
    for dtype in DTYPES
    for layout in LAYOUTS
    if applies(Layer(8, 8, 1, 1, (3, 3), dtype=dtype), method)
]

_WINOGRAD_KERNELS = [(3, 3), (3, 3), (3, 3), (5, 5), (7, 7), (1, 3), (3, 1), (1, 5), (5, 1), (1, 7), (7, 1)]


def random_layer(rng, method, dtype="f32", layout="nhwc"):
    """One that `method` accepts: uneven and oversized padding, long strides, dilation, groups, 1x1 images."""
    transformed = method in ("winograd", "fft")
    while True:
        groups = 1 if transformed else rng.choice([1, 1, 1, 2, 3, 8])
        depthwise = groups > 1 and rng.random() < 0.5
        kernel = rng.choice([(1, 1), (3, 3), (rng.randint(1, 5), rng.randint(1, 5)), (2, 9), (1, 15)])
        try:
            layer = Layer(
                batch=rng.choice([1, 1, 2, 3]),
                height=rng.choice([1, 4, 8, rng.randint(1, 13)]),
                width=rng.choice([1, 8, 12, rng.randint(1, 19)]),
                in_channels=groups
                * (1 if depthwise else rng.choice([1, 2, 3, 4, 7, 8, 16, 24, 65][: 9 - groups // 2])),
                out_channels=groups * rng.choice([1, 1, 2] if depthwise else [1, 3, 4, 5, 8, 16, 21]),
                kernel=rng.choice(_WINOGRAD_KERNELS) if method == "winograd" else kernel,
                stride=(1, 1) if transformed else rng.choice([(1, 1), (1, 1), (2, 2), (1, 3), (4, 2)]),
                padding=rng.choice([0, 1, [rng.randint(0, 4) for _ in range(4)]]),
                dilation=rng.choice([(1, 1), (1, 1), (1, 1), (2, 2), (3, 1), (1, 2)]),
                groups=groups,
                dtype=dtype,
                layout=layout,
                bias=rng.random() < 0.5,
                activation=rng.choice([None, *ACTIVATIONS]),
            )
        except InputError:
            continue
        if applies(layer, method):
            return layer


def random_case(rng, target, method, dtype, layout, form=None):
    """A layer with random valid parameters."""
    while True:
        layer = random_layer(rng, method, dtype, layout)
        space = make_space(layer, method, target)
        if form is None or any(p.name == "form" and form in p.values for p in space.parameters):
            return layer, space.draw(rng, {"form": form} if form else {}) or space.default


def error_limit(layer, params):
    """Half intermediates and tf32 are offered for --fast-math, and the largest tiles miss even that limit."""
    if params.get("half_tiles") or params.get("half_math"):
        return 5e-2
    if params.get("tf32"):
        return 5e-2 if "tile" in params else 2e-3
    return Limits().error_limit(layer.dtype)
