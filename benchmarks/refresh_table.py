"""Brings a shipped table up to date after a change to the kernels. It needs the table's device.

    python -m benchmarks.refresh_table tuner/table/shipped/nvidia-h100-80gb-hbm3.json

Where a layer's winner has another plan today, all its results are checked and timed again, with the
parameters that they had. In the other layers, a runner-up with another plan is only marked stale.
After Ctrl-C the table keeps what was done, and the same command goes on.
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
from tuner.device.discovery.self_test import choose_device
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


def main(path: Path) -> None:
    table = Table.load(path)
    device = choose_device(table.target.name)
    if device.target.identity != table.target.identity:
        sys.exit(f"the table is for the driver {table.target.driver}, not {device.target.driver}")
    measured = {
        layer: [marked(table, layer, one) for one in found] for layer, found in table.measured.items()
    }
    changed, ratios = [layer for layer, found in measured.items() if found[0].stale], []
    settings = Settings(cooldown_s=0)
    with (
        suppress(KeyboardInterrupt),
        DeviceProcesses(device, default_jobs(device), settings.deadline_s) as processes,
        Store("sqlite://", create=True) as notes,
    ):
        trials = Trials(processes, notes, settings)
        finals, building = Finals(trials), [list(started(trials, one, measured[one])) for one in changed]
        for number, (layer, own) in enumerate(zip(changed, building, strict=True)):
            for later in changed[number : number + _AHEAD]:
                processes.references.prepare(later, finals.seed)
            old, measured[layer] = measured[layer][0], list(ranked(table, finals.hold(own, {}, math.inf)))
            new = measured[layer][0]
            ratios.append((new.device_us or new.time_us) / (old.device_us or old.time_us))
            print(f"{ratios[-1]:.2f} {layer.describe()}: {old.method}, now {new.method}", flush=True)
    path.write_text(replace(table, measured=measured, code_hash=code_hash()).to_json())
    share = geometric_mean(ratios or [1])
    print(
        f"{len(ratios)} of {len(changed)} layers were done; their winners take {share:.3f} of their old time"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
