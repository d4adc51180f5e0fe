"""In the Optuna studies that a user meets, each parameter has its own name and its real values."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import TrialState

from tuner.kernels.core.space import Params


class StoredTrial(NamedTuple):
    params: Params
    time_us: float | None  # None for a failure
    ended: datetime
    facts: Mapping[str, Any]


class StoredSearch(NamedTuple):
    name: str
    objective: str  # which time its trials hold
    facts: Mapping[str, Any]
    trials: list[StoredTrial]


def distributions(values: Iterable[tuple[str, Any]]) -> dict[str, BaseDistribution]:
    """Takes every (name, value). Numbers get a range, so that samplers and plots know their order."""
    by_name = defaultdict[str, dict[Any, None]](dict)
    for name, value in values:
        by_name[name][value] = None
    return {name: _distribution(list(own)) for name, own in by_name.items()}


def _distribution(values: list[Any]) -> BaseDistribution:
    if not all(isinstance(value, int) for value in values):
        return CategoricalDistribution(values)
    least, most = min(values), max(values)
    step = math.gcd(*(value - least for value in values)) or 1
    if least > 0 and most - least > step * (len(values) - 1):  # as for powers of two
        return IntDistribution(least, most, log=True)
    return IntDistribution(least, most, step=step)


def as_study(search: StoredSearch, storage: optuna.storages.BaseStorage | None = None) -> optuna.Study:
    with quiet():
        study = optuna.create_study(storage=storage, study_name=search.name, direction="minimize")
    for name, value in {**search.facts, "objective": search.objective}.items():
        study.set_user_attr(name, value)
    ranges = distributions(pair for trial in search.trials for pair in trial.params.items())
    for params, time_us, ended, facts in search.trials:
        trial = optuna.create_trial(
            state=TrialState.COMPLETE if time_us else TrialState.FAIL,
            value=time_us or None,
            params=dict(params),
            distributions={name: ranges[name] for name in params},
            user_attrs=dict(facts),
        )
        trial.datetime_start, trial.datetime_complete = ended - timedelta(microseconds=time_us or 0), ended
        study.add_trial(trial)
    return study


def write_storage(path: Path, searches: Iterable[StoredSearch]) -> None:
    """Writes a new SQLite file. It is filled in memory, since Optuna commits each trial on its own."""
    with quiet():
        storage = optuna.storages.RDBStorage("sqlite:///:memory:")
    try:
        for search in searches:
            as_study(search, storage)
        with storage.engine.connect() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(path),))
    finally:
        storage.engine.dispose()


@contextmanager
def quiet() -> Iterator[None]:
    """Optuna announces each new study. Its verbosity is global, and so is put back for the host program."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)
