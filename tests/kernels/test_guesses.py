"""A space's first guesses. Working them out takes milliseconds, so it does no more of that than it must."""

import math

import pytest

from tuner import Layer
from tuner.kernels.core.space import Parameter, Space
from tuner.kernels.core.target import Target
from tuner.kernels.methods.spaces import make_space

SIZES = [{"size": 4}, {"size": 2}]


def space_of(guesses):
    return Space([Parameter("size", (2, 4))], lambda _: (), guesses)


def test_a_list_of_guesses_is_made_once():
    calls = []
    space = space_of(lambda: calls.append(1) or SIZES)
    assert (space.default, space.starts, len(calls)) == (SIZES[0], SIZES, 1)


def test_the_default_takes_only_the_first_of_the_guesses_that_are_yielded():
    taken = []
    space = space_of(lambda: (taken.append(guess) or guess for guess in SIZES))
    assert (space.default, taken) == (SIZES[0], SIZES[:1])
    assert space.starts == SIZES


@pytest.mark.parametrize("target", [Target(kind="cpu", vector_width=16), Target(name="Mali-G610")])
@pytest.mark.parametrize(("channels", "dilation"), [(30, 1), (60, 1), (120, 1), (672, 2)])
def test_a_depthwise_block_has_channels_that_fill_its_vectors(target, channels, dilation):
    layer = Layer(32, 32, channels, channels, 5, dilation=dilation, groups=channels)
    assert make_space(layer, "direct", target).default["item_k"] == math.gcd(channels, target.vector_width)
