"""The choices to offer for a layer that no sweep checked, and what takes the place of a wrong one."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import reduce

import numpy as np

from tuner.device.listing import remedy
from tuner.errors import DeviceError, Fault, InputError, NotApplicable, Status
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.plan import Plan
from tuner.kernels.core.space import Params
from tuner.kernels.core.target import Target
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.registry import METHOD_NAMES, default_methods
from tuner.kernels.methods.spaces import admitted, make_space
from tuner.table.choice import Choice
from tuner.table.lookup import require_loaded
from tuner.table.table import Table


def choices(table: Table, layer: Layer, method: str | None = None) -> Iterator[Choice]:
    """Returns the table's answer, and then defaults."""
    target = table.target
    if method is None:
        yield table.lookup(layer)
    elif own := [choice for choice in table.measured.get(layer, ()) if choice.method == method]:
        yield replace(table, measured={layer: own}, methods=(method,)).lookup(layer)
    if method:
        make_plan(layer, method, make_space(layer, method, target).starts[0], target)  # or says why not
    for name in [method] if method else default_methods(layer, target):
        # One of each form too, since no probe has shown that this device's features work.
        starts = admitted(make_space(layer, name, target), table.limits).starts
        by_form = {params.get("form"): params for params in reversed(starts)}.values()
        for params in starts[:3] + [params for params in starts[3:] if params in by_form]:
            yield Choice(method=name, params=params, source="default")


def given_choice(layer: Layer, method: str | None, params: Params, target: Target) -> Choice:
    """Parameters that are left out take their default values, or the nearest that fit."""
    if method is None or not isinstance(params, Mapping):
        raise InputError(
            "`params` must be a dict of one method's parameters, and `method` must name that one"
        )
    space = make_space(layer, method, target)
    given = {name: value.item() if isinstance(value, np.generic) else value for name, value in params.items()}
    fixed = reduce(lambda narrower, pair: narrower.with_value(*pair), given.items(), space)
    allowed = space.completed(given).items() >= given.items()
    whole = (fixed.nearest(given) if allowed else None) or space.completed(given) | given
    if reason := space.violation(whole):
        raise InputError(f"{method} cannot run {layer.describe()} with these parameters: {reason}")
    return Choice(method=method, params=whole, source="given")


def first_working(
    table: Table, layer: Layer, offered: Iterable[Choice], attempt: Callable[[Choice, Plan], None]
) -> Choice:
    """Returns the first choice that the table's limits admit, and for which `attempt` raises no fault."""
    target, failure, ours = table.target, None, False
    for choice in offered:
        require_loaded(table, choice)
        try:
            if not table.limits.admits(choice.params):
                raise Fault(Status.INACCURATE, "it keeps values in half, which needs fast math")
            attempt(choice, make_plan(layer, choice.method, choice.params, target))
        except (Fault, NotApplicable) as error:
            if choice.source == "given":
                raise DeviceError(
                    f"{choice.method} fails on {layer.describe()} with these parameters: {error}"
                ) from None
            passed = f"passing over the {choice.source} choice for {layer.describe()}: {error}"
            warnings.warn(passed, stacklevel=3)
            failure, ours = error, ours or choice.method in METHOD_NAMES
        else:
            return choice
    if isinstance(failure, NotApplicable):
        raise failure
    cause = str(failure).strip()
    advice = remedy(target, cause) if ours else ""  # a user's kernel that fails says nothing of the driver
    raise DeviceError(f"{target.name} cannot run {layer.describe()}: {cause}. {advice}".rstrip())
