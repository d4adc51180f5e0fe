"""The reads that cover a whole database or device. They go through indexes, never through every trial."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any

import sqlalchemy as sa

from tuner.db import own_methods, schema
from tuner.db.records import Finalist, Trial
from tuner.db.rows import FINALIST_COLUMNS, read_finalist, read_trial
from tuner.errors import Status
from tuner.kernels.choosing.conditions import OwnMethod, OwnMethods
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.network import Network, Skipped
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.problem import Problem, StepProblem, layer_of
from tuner.kernels.core.space import Params
from tuner.kernels.core.target import Target
from tuner.kernels.methods.registry import is_ours, loaded_names

_trials, _rounds, _finalists = schema.trials.c, schema.rounds.c, schema.finalists.c


@dataclass(frozen=True)
class Evidence:
    """Holds what one driver of one device has stored about a problem. The mappings are by method."""

    problem: Problem
    target: Target
    finalists: list[Finalist] = field(default_factory=list)  # the current round
    trial_counts: dict[str, int] = field(default_factory=dict)
    defaults: dict[str, Trial] = field(default_factory=dict)
    # Of methods with no finalist, or with only failed ones whose code has since changed.
    nearest_misses: dict[str, Trial] = field(default_factory=dict)
    own: OwnMethods = field(default_factory=dict)  # the device's methods that are not ours

    def own_tried(self) -> Iterator[tuple[str, Layer, bool]]:
        """Yields each method that is not ours and was tried on the problem, and whether it ran."""
        results = [(one.trial.method, one.outcome) for one in self.finalists]
        results += [(method, trial.outcome) for method, trial in self.nearest_misses.items()]
        for method in dict(results):
            if (layer := layer_of(self.problem)) and not is_ours(method, self.target):
                yield method, layer, any(name == method and outcome.ran for name, outcome in results)


def current_finalists(*conditions: sa.ColumnElement[bool]) -> "sa.Select[*tuple[Any, ...]]":
    """Selects rows for `read_finalist`, from the last of each problem's rounds that meet the conditions."""
    last = (
        sa.select(sa.func.max(_rounds.id)).where(*conditions).group_by(_rounds.device_id, _rounds.problem_id)
    )
    return (
        sa.select(*FINALIST_COLUMNS)
        .join_from(schema.finalists, schema.trials)
        .where(_finalists.round_id.in_(last))
        .order_by(_finalists.round_id, _finalists.position)
    )


def problems_by_id(connection: sa.Connection) -> dict[int, Problem]:
    rows = connection.execute(sa.select(schema.layers)).mappings()
    found: dict[int, Problem] = {row["id"]: Layer.from_columns(dict(row)) for row in rows}
    steps = connection.execute(sa.select(schema.problems).where(schema.problems.c.kind != "layer"))
    found |= {row.id: StepProblem.from_data(row.spec) for row in steps}
    return dict(sorted(found.items()))


def targets_by_id(connection: sa.Connection) -> dict[int, Target]:
    """The most recently used target comes last."""
    devices = schema.devices.c
    rows = connection.execute(sa.select(devices.id, devices.target).order_by(devices.last_use, devices.id))
    known = {one.name for one in fields(Target)}  # another release may have stored more
    return {key: Target(**{name: target[name] for name in known & target.keys()}) for key, target in rows}


def used_targets(connection: sa.Connection) -> list[Target]:
    return [
        target
        for device_id, target in targets_by_id(connection).items()
        if any(
            connection.scalar(sa.select(sa.exists().where(table.c.device_id == device_id)))
            for table in (schema.trials, schema.imported_times)
        )
    ]


def present_targets(connection: sa.Connection) -> list[Target]:
    latest = {target.model: target for target in targets_by_id(connection).values()}
    return [latest[model] for model in sorted({target.model for target in used_targets(connection)})]


def networks(connection: sa.Connection) -> list[Network]:
    problems = problems_by_id(connection)
    members = defaultdict(list)
    for row in connection.execute(sa.select(schema.network_layers).order_by("position")).mappings():
        problem, tiles = problems[row["problem_id"]], tuple(row["tiles"].split())
        members[row["network_id"]].append(replace(problem, name=row["name"], count=row["count"], tiles=tiles))
    return [
        Network(
            row.name,
            tuple(one for one in members[row.id] if isinstance(one, Layer)),
            tuple(Skipped(**skipped) for skipped in row.skipped),
            tuple(one for one in members[row.id] if isinstance(one, StepProblem)),
        )
        for row in sorted(connection.execute(sa.select(schema.networks)), key=lambda row: row.name)
    ]


def winners(connection: sa.Connection) -> list[tuple[Target, Problem, str, Params]]:
    targets, problems = targets_by_id(connection), problems_by_id(connection)
    fastest_first = (
        current_finalists()
        .with_only_columns(_trials.device_id, _trials.problem_id, _trials.method, _trials.params)
        .where(_finalists.status == Status.OK, _finalists.time_us.is_not(None))
        .order_by(None)
        .order_by(
            _trials.device_id,
            _trials.problem_id,
            sa.func.coalesce(_finalists.device_us, _finalists.time_us),
            _finalists.position,
        )
    )
    best: dict[tuple[int, int, str], Params] = {}
    for device_id, problem_id, method, params in connection.execute(fastest_first):
        best.setdefault((device_id, problem_id, method), params)
    return [
        (targets[device], problems[problem], method, params)
        for (device, problem, method), params in best.items()
    ]


def evidence(connection: sa.Connection, target: Target) -> list[Evidence]:
    """Returns each problem's evidence under `target`'s driver, or else the last that finished a round."""
    problems = problems_by_id(connection)
    drivers = {key: other for key, other in targets_by_id(connection).items() if other.model == target.model}
    chosen: dict[Problem, Evidence] = {}
    order = sorted(drivers, key=lambda key: drivers[key].identity == target.identity)
    for device_id in order:
        for found in _of_driver(connection, device_id, drivers[device_id], problems):
            if found.finalists or found.problem not in chosen or not chosen[found.problem].finalists:
                chosen[found.problem] = found
    own = own_methods.read(connection, order, (tried for one in chosen.values() for tried in one.own_tried()))
    if target.library:  # its own choice takes any problem
        own[loaded_names(target.library)[0]] = OwnMethod(applies=("any",))
    return [replace(one, own=own) for one in chosen.values()]


def _of_driver(
    connection: sa.Connection, device_id: int, target: Target, problems: dict[int, Problem]
) -> list[Evidence]:
    found = {problem_id: Evidence(problem, target) for problem_id, problem in problems.items()}
    read: dict[int, Trial] = {}
    for row in connection.execute(current_finalists(_rounds.device_id == device_id)).mappings():
        finalist = read_finalist(row, problems[row["problem_id"]])
        found[row["problem_id"]].finalists.append(finalist)
        read[row["id"]] = finalist.trial

    last_default = sa.func.max(sa.case((_trials.is_default, _trials.id))).label("last_default")
    searches = (
        sa.select(_trials.problem_id, _trials.method, sa.func.count().label("trials"), last_default)
        .where(_trials.device_id == device_id)
        .group_by(_trials.problem_id, _trials.method)
        .order_by(_trials.problem_id, _trials.method)
    )
    for problem_id, method, count, default_id in connection.execute(searches).all():
        found[problem_id].trial_counts[method] = count
        if default_id is not None:
            default = read.get(default_id) or read_trial(
                connection.execute(_TRIAL, {"id": default_id}).mappings().one(), problems[problem_id]
            )
            found[problem_id].defaults[method] = default
        own = [one for one in found[problem_id].finalists if one.trial.method == method]
        if not any(one.outcome.ran for one in own):
            search = {"device": device_id, "problem": problem_id, "method": method}
            row = connection.execute(_NEAREST_MISS, search).mappings().one()
            if all(one.trial.code_hash != row["code_hash"] for one in own):
                found[problem_id].nearest_misses[method] = read_trial(row, problems[problem_id])

    imported = (
        sa.select(schema.imported_times).filter_by(device_id=device_id).order_by("problem_id", "method")
    )
    for time in connection.execute(imported):
        outcome = Outcome(status=Status.OK, time_us=time.time_us, error=0.0)
        trial = Trial(
            problem=problems[time.problem_id],
            method=time.method,
            params=time.params,
            outcome=outcome,
            origin=time.origin,
            uuid="",
        )
        found[time.problem_id].finalists.append(Finalist(trial, outcome))
    return [one for one in found.values() if one.finalists or one.trial_counts]


_TRIAL = sa.select(schema.trials).where(_trials.id == sa.bindparam("id"))

_OF_SEARCH = (
    _trials.device_id == sa.bindparam("device"),
    _trials.problem_id == sa.bindparam("problem"),
    _trials.method == sa.bindparam("method"),
)
_LAST_CODE = (
    sa.select(_trials.code_hash).where(*_OF_SEARCH).order_by(_trials.id.desc()).limit(1).correlate(None)
)

# Of the code that was tried last: the fastest trial that passed, else the least inaccurate, else the last.
_NEAREST_MISS = (
    sa.select(schema.trials)
    .where(*_OF_SEARCH, _trials.code_hash == _LAST_CODE.scalar_subquery())
    .order_by(
        sa.case((_trials.status == Status.OK, _trials.time_us)).nulls_last(),
        sa.case((_trials.status == Status.INACCURATE, _trials.error)).nulls_last(),
        _trials.id.desc(),
    )
    .limit(1)
)
