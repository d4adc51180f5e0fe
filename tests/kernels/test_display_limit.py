"""The cutting of launches for Windows' display driver. Wine has no GPU, so only the plans are looked at."""

import sys

import pytest

from tuner import Layer
from tuner.kernels.core.target import Target
from tuner.kernels.core.watchdog import at_speed
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.spaces import make_space


@pytest.mark.parametrize(
    ("system", "kind", "is_cut"), [("win32", "gpu", True), ("win32", "cpu", False), ("linux", "gpu", False)]
)
def test_a_desktop_gpus_slow_run_is_cut_only_on_windows(monkeypatch, system, kind, is_cut):
    layer, target = Layer(56, 56, 64, 64, 3, padding=1, batch=4), Target(vendor="Intel", kind=kind)
    plan = make_plan(layer, "direct", make_space(layer, "direct", target).default, target)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        launches = at_speed(plan, 3e6, target).run
    groups = sum(one.groups for one in plan.run)
    assert sum(one.groups for one in launches) == groups
    assert (max(one.groups for one in launches) / groups * 3e6 <= 1e5) == is_cut
