"""A station whose default direct kernel crashes on one layer. With $SLUGGISH, its large kernels are slow."""

import os

import pytest

from tests.sweep.sabotage import inserted, sabotage
from tuner import Layer
from tuner.device.discovery.listing import usable_cores
from tuner.farm import station
from tuner.farm.messages import Machine

CRASHING = Layer(5, 6, 4, 4, 3, padding=1)
DAWDLE = "for (int i = 0; i < 100000; i++) ((volatile __global const int *)epilogue)[0];"


def change(plan, is_default):
    if is_default and plan.operations == CRASHING.operations:
        return inserted(plan, "out += 1L << 42;")
    return inserted(plan, DAWDLE) if "SLUGGISH" in os.environ and plan.operations > 10**6 else plan


sabotage(pytest.MonkeyPatch(), "direct", change)
# As if on a board of its own, where a launch does not wait for its mark.
station.this_machine = lambda: Machine(str(usable_cores()), frozenset())
station.main()
