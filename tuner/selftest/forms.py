"""Every form of every method, in each type, on layers that take a slow GPU a millisecond or so."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tuner.device.children.processes import DeviceProcesses, default_jobs
from tuner.device.listing import Device
from tuner.device.measure.answers import Answers
from tuner.device.measure.measurer import START_DEADLINE, Measurer
from tuner.errors import Fault
from tuner.kernels.core.layer import DTYPES, Layer
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.plan import Plan
from tuner.kernels.core.space import Params, Space
from tuner.kernels.core.target import Target
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.registry import default_methods
from tuner.kernels.methods.spaces import search_space
from tuner.selftest.results import Check

# The sizes divide by no block, so that every edge is met.
_DENSE = Layer(19, 23, 32, 28, (3, 3), padding=(1, 1, 1, 1), bias=True, activation="relu")
_DEPTHWISE = replace(_DENSE, out_channels=32, groups=32, stride=(2, 2))
# Each of these switches takes other code within a form.
_SWITCHES = ("image", "half_math")


class Case(NamedTuple):
    layer: Layer
    method: str
    name: str
    plan: Plan


def form_cases(target: Target) -> list[Case]:
    """NCHW gets only each method's default, and the depthwise layer only `direct`."""
    layers = [replace(layer, dtype=dtype) for dtype in DTYPES for layer in (_DENSE, _DEPTHWISE)]
    return [
        Case(layer, method, name, make_plan(layer, method, params, target))
        for layer in (*layers, replace(_DENSE, layout="nchw"))
        for method in (default_methods(layer, target) if layer.groups == 1 else ["direct"])
        for name, params in _variants(layer, method, target)[: 1 if layer.layout == "nchw" else None]
    ]


def check_forms(device: Device, cases: Sequence[Case]) -> Iterator[Check]:
    with DeviceProcesses(device, default_jobs(device), START_DEADLINE.seconds) as processes:
        builds = [processes.build(case.plan) for case in cases]
        for own in builds:  # all of them first, since a build would disturb the times
            for build in own:
                build.exception()
        for case, own in zip(cases, builds, strict=True):
            answers = Answers.compute(case.layer, 0, whole=True)
            limits = Limits(fast_math="half_math" in case.name)
            try:
                for build in own:
                    build.result()
                outcome = processes.submit(0, Measurer.screen, answers, case.plan, limits, math.inf).result()
            except Fault as fault:
                outcome = Outcome(status=fault.status, message=fault.message)
            yield Check(
                case.method, case.name, case.layer.describe(), outcome, limits.error_limit(case.layer.dtype)
            )


def _variants(layer: Layer, method: str, target: Target) -> list[tuple[str, Params]]:
    """The default comes first. The switches are tried once, with the method that has the least else."""
    space, found = search_space(layer, method, target, Limits()), dict[str, Params]()
    for params in (*space.starts, *_each_form(space)):
        found.setdefault(params["form"], params)
    if method == "implicit-gemm":
        loose = search_space(layer, method, target, Limits(fast_math=True))
        for form, params in list(found.items()):
            for switch in (one for one in _SWITCHES if one in params):
                other = loose.with_value(switch, 1 - params[switch]).nearest(params)
                if other and other["form"] == form:
                    found[f"{form}, {switch}={other[switch]}"] = other
    return list(found.items())


def _each_form(space: Space) -> Iterator[Params]:
    forms = next(parameter.values for parameter in space.parameters if parameter.name == "form")
    return filter(None, (space.nearest({**(space.default or {}), "form": form}) for form in forms))
