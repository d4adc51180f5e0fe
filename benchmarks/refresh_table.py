"""Brings a shipped table up to date after a change to the kernels.

    make shipped-table

Where a layer's winner has another plan today, all its results are checked and timed again, with the
parameters that they had. In the other layers, a runner-up with another plan is only marked stale.
Under another driver, every layer is done. After Ctrl-C the table keeps what was done, and the same
command goes on.
"""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

from tuner import Choice, Layer, Table
from tuner.db.records import Finalist, Trial
from tuner.db.store import Store
from tuner.device.children.processes import DeviceProcesses, default_jobs
from tuner.device.discovery.self_test import choose_device, list_devices
from tuner.device.listing import Device
from tuner.errors import Status
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.methods.plans import code_hash, make_plan
from tuner.kernels.methods.stored_params import params_today, plan_today
from tuner.results.picking import pick
from tuner.sweep.finals.rounds import Finals
from tuner.sweep.settings import Settings
from tuner.sweep.trials import Trials

_AHEAD = 8  # layers whose references are computed while the device works


def marked(table: Table, layer: Layer, choice: Choice) -> Choice:
    plan = plan_today(layer, choice.method, choice.params, table.target)
    return replace(choice, stale=choice.stale or not (plan and plan.has_digest(choice.plan_hash)))


def started(trials: Trials, layer: Layer, choices: Sequence[Choice]) -> Iterator[Trial]:
    """Yields a trial for each choice, and starts to build its programs."""
    for choice in choices:
        if params := params_today(layer, choice.method, choice.params, trials.target):
            plan = make_plan(layer, choice.method, params, trials.target)
            trials.processes.build(plan)
            yield trials.new(
                layer, choice.method, params, Outcome(status=Status.OK, time_us=choice.time_us), plan
            )


def ranked(table: Table, finalists: list[Finalist]) -> Iterator[Choice]:
    while best := pick(finalists, table.limits, table.target):
        finalists.remove(best)
        times = ("time_us", "device_us", "spread_us", "device_spread_us")
        yield Choice(
            method=best.trial.method,
            params=best.trial.params,
            plan_hash=best.trial.plan_hash,
            **{name: getattr(best.outcome, name) for name in times},
        )
    for failed in finalists:
        print("FAILED", failed.trial.problem.describe(), failed.trial.method, failed.outcome.message)


def timed_again(table: Table, layers: Sequence[Layer], device: Device) -> dict[Layer, list[Choice]]:
    found, settings = {}, Settings(cooldown_s=0)
    with (
        suppress(KeyboardInterrupt),
        DeviceProcesses(device, default_jobs(device), settings.deadline_s) as processes,
        Store("sqlite://", create=True) as notes,
    ):
        trials = Trials(processes, notes, settings)
        finals, building = Finals(trials), [list(started(trials, one, table.measured[one])) for one in layers]
        for number, (layer, own) in enumerate(zip(layers, building, strict=True)):
            for later in layers[number : number + _AHEAD]:
                processes.references.prepare(later, finals.seed)
            found[layer] = list(ranked(table, finals.hold(own, {}, math.inf)))
            old, new = table.measured[layer][0], found[layer][0]
            print(f"{share(old, new):.2f} {layer.describe()}: {old.method}, now {new.method}", flush=True)
    return found


def share(old: Choice, new: Choice) -> float:
    return (new.device_us or new.time_us) / (old.device_us or old.time_us)


def main(path: Path) -> None:
    table = Table.load(path)
    if present := any(one.target.model == table.target.model for one in list_devices()):
        device = choose_device(table.target.name)
        table = table.on(device.target)
    measured = {
        layer: [marked(table, layer, one) for one in found] for layer, found in table.measured.items()
    }
    changed = [layer for layer, found in measured.items() if found[0].stale]
    if changed and not present:
        sys.exit(f"{len(changed)} winners have changed, and timing them needs a {table.target.name}")
    done = timed_again(table, changed, device) if changed else {}
    path.write_text(replace(table, measured=measured | done, code_hash=code_hash()).to_json())
    mean = geometric_mean([share(measured[layer][0], found[0]) for layer, found in done.items()] or [1])
    print(f"{len(done)} of {len(changed)} layers were done; their winners take {mean:.3f} of their old time")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
