"""What `KernelMethod` makes of a user's definition, with no device."""

import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.own.kernels import SOURCE, plain
from tuner import InputError, Layer, NotApplicable, validate
from tuner.kernels.core.target import Target
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.registry import _OWN
from tuner.kernels.methods.spaces import make_space
from tuner.kernels.own.reordering import ROOM, Reordering

LAYER, GPU = Layer(9, 7, 3, 5, 3), Target()


def default_plan(method, layer=LAYER):
    return make_plan(layer, method.name, make_space(layer, method.name, GPU).default, GPU)


def test_the_first_values_are_the_default_and_the_global_size_is_rounded_up():
    space = make_space(LAYER, plain().name, GPU)
    assert space.default == {"LX": 4, "LY": 1}
    assert len(list(space)) == 6
    assert default_plan(plain()).run[0].sizes == ((8, 7, 5), (4, 1, 1))


def test_the_device_and_valid_bound_the_space():
    mine = plain(
        parameters={"LX": [512, 16, 128], "LY": [1, 4]}, valid=lambda layer, p: p["LX"] * p["LY"] > 16
    )
    space = make_space(LAYER, mine.name, GPU)
    assert list(space) == [{"LX": 16, "LY": 4}, {"LX": 128, "LY": 1}]
    assert space.default == {"LX": 16, "LY": 4}
    for layer, stage in (
        (Layer(9, 7, 4, 4, 3, groups=2), "applies"),
        (Layer(9, 7, 4, 4, 3, dtype="int8"), "type"),
    ):
        with pytest.raises(NotApplicable, match=stage):
            validate(layer, "mine")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"name": "Direct"}, "'direct' is taken"),
        ({"name": 'a"b'}, "a method's name"),
        ({"function": "cnov"}, "no function 'cnov'"),
        ({"source": "conv.cl", "function": "kernel"}, "or a Path"),
        ({"source": Path("missing.cl")}, "cannot read"),
        ({"parameters": {"WIDTH": [1]}}, "WIDTH is taken"),
        ({"parameters": {"A B": [1]}}, "cannot be its name"),
        ({"parameters": {"A": []}}, "A needs a list"),
        ({"parameters": {"A": [0.5]}}, "A needs a list"),
        ({"parameters": {"A": ["x\n#error"]}}, "A needs a list"),
        ({"applies": True}, "`applies` must be a function"),
        ({"launch": lambda layer, p: (1, 2, 3)}, r"must give \(global size, local size\)"),
        ({"launch": lambda layer, p: ((8, 8), 4)}, "as many local sizes"),
        ({"launch": lambda layer, p: (layer.width / 2, 1)}, "whole numbers"),
        ({"launch": lambda layer, p: p["TILE"]}, r"test_definition.py:\d+: `launch` .* KeyError: 'TILE'"),
        ({"weights": lambda layer, p, w: w / 2}, "the same values in another order"),
        ({"weights": lambda layer, p, w: w[1:]}, "the same values in another order"),
        ({"weights": lambda layer, p, w: None}, "the same values in another order"),
        ({"workspace": lambda layer, p: -1}, "a whole number of bytes"),
    ],
)
def test_a_mistake_is_named(changes, words):
    with pytest.raises(InputError, match=words):
        default_plan(plain(**changes))


def test_comments_and_lines_are_no_change_but_a_branch_on_a_drivers_macro_is():
    def digest(source):
        return default_plan(plain(source=source)).digest

    assert digest(SOURCE) == digest(f"\n\n// a note\n{SOURCE}")
    assert len({digest(f"#ifdef M_PI\n#define WEIGHT {at}\n#endif\n{SOURCE}") for at in (0, 1)}) == 2


def test_a_method_travels_with_its_lambdas():
    expected, pickled = default_plan(plain()), pickle.dumps(plain())
    _OWN.clear()
    assert default_plan(pickle.loads(pickled)) == expected


@settings(derandomize=True, deadline=None)
@given(
    st.tuples(*[st.integers(1, 9)] * 4),
    st.tuples(*[st.integers(1, 4)] * 4),
    st.permutations(range(8)),
    st.booleans(),
)
def test_any_blocked_order_is_found_from_the_function(shape, blocks, order, flipped):
    def blocked(w):
        padded = np.pad(
            w[::-1] if flipped else w, [(0, -size % block) for size, block in zip(shape, blocks, strict=True)]
        )
        split = [
            part for size, block in zip(padded.shape, blocks, strict=True) for part in (size // block, block)
        ]
        return padded.reshape(split).transpose(order)

    found, weights = Reordering.of(shape, blocked), np.random.default_rng(0).random(shape)
    roomy = np.pad(weights, [(0, (ROOM - 1) * size) for size in shape]).ravel()
    places = np.unravel_index(np.arange(found.size), [len(table) for table in found.tables] or [1], order="F")
    codes = found.first + sum(np.array(table)[at] for table, at in zip(found.tables, places, strict=False))
    taken = np.where((codes >= 0) & (codes < roomy.size), roomy[codes % roomy.size], 0)
    assert np.array_equal(np.ravel(taken), blocked(weights).ravel())


def test_a_large_layer_needs_small_tables_and_a_shuffle_is_refused():
    shape = (500, 512, 3, 3)
    found = Reordering.of(
        shape, lambda w: np.pad(w, [(0, 12), *[(0, 0)] * 3]).reshape(-1, 16, 4608).swapaxes(1, 2)
    )
    assert sum(map(len, found.tables)) < 100
    with pytest.raises(Reordering.Impossible, match="irregular"):
        Reordering.of(shape, lambda w: np.random.default_rng(0).permutation(w.ravel()))
    assert found.size == math.prod((512, *shape[1:]))
