"""Makes the default direct kernel crash on one layer. With $SLUGGISH, large kernels are slow."""

import os
import sys

if "tuner.farm.sweeper:DeviceSweeper" in sys.orig_argv:
    import pytest

    from tests.sweep.sabotage import inserted, sabotage
    from tuner import Layer

    CRASHING = Layer(5, 6, 4, 4, 3, padding=1)
    DAWDLE = "for (int i = 0; i < 100000; i++) ((volatile __global const int *)epilogue)[0];"

    def change(plan, is_default):
        if is_default and plan.operations == CRASHING.operations:
            return inserted(plan, "out += 1L << 42;")
        return inserted(plan, DAWDLE) if "SLUGGISH" in os.environ and plan.operations > 10**6 else plan

    sabotage(pytest.MonkeyPatch(), "direct", change)
