"""Real databases filled with synthetic times. No figure here was measured."""

import random
from dataclasses import replace

from tuner.db.records import Finalist, Trial
from tuner.errors import Status
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.network import Network
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.target import Target
from tuner.kernels.methods.plans import code_hash, make_plan
from tuner.kernels.methods.registry import applies
from tuner.kernels.methods.spaces import make_space

GPU = Target(name="Synthetic GPU", vendor="tests", driver="1.0")
LAYER = Layer(14, 14, 32, 32, (3, 3), padding=1)
COMMON = Layer(56, 56, 64, 64, (3, 3), padding=1)


def outcome(time_us=10.0, status=Status.OK, **fields):
    fields = {"spread_us": 0.01, "error": 1e-7, "peak_error": 1e-7} | fields
    return Outcome(status=status, time_us=time_us, **fields)


def trial(method="direct", time_us=10.0, *, layer=LAYER, target=GPU, params=None, result=None, **fields):
    """With the real plan hash of `params`, which are the method's default unless given."""
    params = params or make_space(layer, method, target).default
    if "plan_hash" not in fields:
        fields["plan_hash"] = make_plan(layer, method, params, target).digest
    fields.setdefault("code_hash", code_hash())
    return Trial(problem=layer, method=method, params=params, outcome=result or outcome(time_us), **fields)


def finalist(*args, **kwargs):
    made = trial(*args, **kwargs)
    return Finalist(made, made.outcome)


def tuned_params(layer, method, target=GPU, seed=0):
    """A valid configuration that is not the default."""
    space, rng = make_space(layer, method, target), random.Random(seed)
    return next(params for params in iter(lambda: space.draw(rng), None) if params != space.default)


def add_round(store, layer, times_us, target=GPU, **fields):
    """One finalist for each method of `times_us` that applies."""
    finalists = [
        finalist(method, time, layer=layer, target=target, **fields)
        for method, time in times_us.items()
        if applies(layer, method)
    ]
    store.set_finalists(target, layer, finalists)
    return finalists


def random_layer(rng, **fields):
    """A shape like those of real networks."""
    size, kernel = rng.choice((7, 14, 28, 56)), rng.choice(((1, 1), (3, 3), (3, 3), (5, 5), (1, 7)))
    channels = rng.choice((4, 8, 16, 32, 64, 128, 256))
    depthwise = rng.random() < 0.15
    layer = Layer(
        height=size,
        width=size + rng.randrange(3),
        in_channels=channels,
        out_channels=channels if depthwise else rng.choice((4, 8, 16, 32, 64, 128, 256)),
        kernel=kernel,
        stride=rng.choice((1, 1, 1, 2)),
        padding=(kernel[0] // 2,) * 2 + (kernel[1] // 2,) * 2,
        groups=channels if depthwise else 1,
    )
    return replace(layer, **fields)


def planted_times(layer):
    """Direct wins on groups and few filters, Winograd on 3x3 with many channels, else implicit GEMM."""
    return {
        "direct": 5.0 if layer.groups > 1 or layer.out_channels <= 8 else 30.0,
        "gemm": 15.0,
        "implicit-gemm": 10.0,
        "winograd": 6.0 if layer.in_channels >= 64 else 14.0,
        "fft": 50.0,
    }


def fill(store, count=60, times=planted_times, target=GPU, seed=0):
    """`count` random layers in four networks, the first of which also holds `COMMON`."""
    rng, layers = random.Random(seed), {COMMON: None}
    while len(layers) < count:
        layers.setdefault(random_layer(rng))
    named = [replace(layer, name=f"conv{number}") for number, layer in enumerate(layers)]
    for number in range(4):
        store.add_network(Network(f"net{number}", tuple(named[number::4])))
    for layer in named:
        add_round(store, layer, times(layer), target)
    return named


def add_launch_bound_round(store, layer=LAYER):
    """The default is ahead by the clock, which cannot tell the two apart, and 1.21x behind on the device."""
    default = finalist("implicit-gemm", layer=layer, result=outcome(6.47, device_us=4.84), is_default=True)
    winner = finalist("direct", layer=layer, result=outcome(6.56, device_us=4.0))
    store.set_finalists(GPU, layer, [default, winner])
