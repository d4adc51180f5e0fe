"""Checking the plans of a bundle's layers on their device, which may be another machine's."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tuner.device.children.binaries import compiled_programs
from tuner.device.children.processes import DeviceProcesses
from tuner.device.discovery.self_test import absent, list_devices
from tuner.device.first_check import choices, first_working
from tuner.device.measure.measurer import Measurer
from tuner.errors import DeviceError, Fault, InputError, Status
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.plan import Plan
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.stored_params import plan_today
from tuner.runtime.store import Binaries
from tuner.table.choice import Choice
from tuner.table.lookup import require_loaded
from tuner.table.table import Table

_DEADLINE_S = 120.0
_USUAL_PER_S = 1e10  # operations; a deadline leaves room for a hundredth of that


def checked_on_device(
    table: Table, layers: Iterable[Layer], *, remote: str | None = None, runner: Path | None = None
) -> tuple[dict[Layer, Choice], Callable[[Sequence[Plan]], Binaries]]:
    """Returns a choice for each layer that has just passed the full check, and what compiles for that device.

    Without the device there are no choices and no binaries. That is an error unless every layer has a winner,
    whose parameters have passed on that device before.
    """
    target, layers = table.target, list(layers)
    try:
        devices = list_devices(remote, runner)
    except DeviceError:
        if remote or layers:
            raise
        devices = []
    device = next((one for one in devices if one.target.identity == target.identity), None)
    if device is None:
        if any(remote or table.lookup(layer).source != "measured" for layer in layers):
            missing = absent(f"{target.name} with driver {target.driver}", remote)
            raise InputError(f"a plan that no sweep measured is checked before it is bundled, and {missing}")
        return {}, lambda _: Binaries()
    checked = {}
    if layers:
        with DeviceProcesses(device, 1, _DEADLINE_S) as processes:
            checked = {layer: _checked_choice(processes, table, layer) for layer in layers}
    return checked, partial(compiled_programs, device)


def _checked_choice(processes: DeviceProcesses, table: Table, layer: Layer) -> Choice:
    def allowed(choice: Choice) -> bool:
        require_loaded(table, choice)
        plan = plan_today(layer, choice.method, choice.params, table.target)
        wanted = not table.methods or choice.method in table.methods
        return wanted and plan is not None and table.limits.has_room(plan.workspace_bytes)

    def attempt(choice: Choice, plan: Plan) -> None:
        answers, expected_s = processes.references.whole(layer, 0), layer.operations / _USUAL_PER_S
        outcome = processes.submit(expected_s, Measurer.verify, answers, plan, table.limits).result()
        if outcome.status is not Status.OK:
            raise Fault(outcome.status, f"{choice.method}: {outcome.message}")

    choice = first_working(table, layer, filter(allowed, choices(table, layer)), attempt)
    plan = make_plan(layer, choice.method, choice.params, table.target)
    return replace(choice, plan_hash=plan.digest, stale=False)
