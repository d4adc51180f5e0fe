"""Writes trials in the T4 results format of the autotuning community, version 1.0.0."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from tuner.db.records import Trial
from tuner.db.store import Store
from tuner.errors import InputError, Status
from tuner.kernels.core.limits import Limits
from tuner.reports.analysis.frames import problem_data
from tuner.reports.analysis.names import file_stem
from tuner.reports.output import json_text, slug
from tuner.results.devices import DeviceResults

_INVALIDITY = {  # any other status is "runtime"
    Status.OK: "correct",
    Status.INACCURATE: "correctness",
    Status.WRONG: "correctness",
    Status.NOT_APPLICABLE: "constraints",
    Status.TOO_LARGE: "constraints",
    Status.OVER_WORKSPACE: "constraints",
    Status.SPILLS: "constraints",
    Status.BUILD_ERROR: "compile",
    Status.BUILD_TIMEOUT: "timeout",
    Status.TIMEOUT: "timeout",
}
# We keep none of these, but readers of T4 look them up. Kernel Tuner spells `compilation_time` `compilation`.
_OVERHEADS = ("compilation_time", "compilation", "framework", "search_algorithm", "validation")


def files(store: Store, devices: Sequence[DeviceResults]) -> Iterator[tuple[str, str]]:
    """Yields the name and text of a file for each device, problem and method with current trials."""
    found = False
    for number, results in enumerate(devices, 1):
        target, limits = results.target, results.limits
        device = slug(results.label)[:60] + f"-{number}" * (len(devices) > 1)
        for problem, result in results.result_of.items():
            failed = store.failed_finalists(target, problem)
            for method in result.entries:
                trials = [trial for trial in store.trials(target, problem, method) if trial.params]
                if not trials:
                    continue
                about = {"device": asdict(target), "limits": asdict(limits), **problem_data(problem)}
                document = {
                    "schema_version": "1.0.0",
                    "metadata": {"timeunit": "milliseconds", **about, "method": method},
                    "results": [_result(trial, limits, trial.uuid in failed) for trial in trials],
                }
                found = True
                yield f"{device}_{file_stem(problem)}_{method}.json", json_text(document)
    if not found:
        raise InputError("there is no current trial to export; `tuner sweep` measures some")


def _result(trial: Trial, limits: Limits, failed_later: bool) -> dict[str, Any]:
    status = Status.WRONG if failed_later else trial.status(limits)
    invalidity, time_us = _INVALIDITY.get(status, "runtime"), trial.outcome.time_us
    runtimes = [time_us / 1e3] if status is Status.OK and time_us else []
    return {
        "configuration": dict(trial.params),
        "objectives": ["time"],
        "times": dict.fromkeys(_OVERHEADS, 0) | {"runtimes": runtimes},
        "invalidity": invalidity,
        "correctness": int(status is Status.OK),
        "measurements": [{"name": "time", "value": runtimes[0] if runtimes else invalidity, "unit": "ms"}],
    }
