"""`tuner check MODEL`: a model's time and answers against those of an earlier run, or of its untuned self."""

import json
import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tuner.cli.models import profiling
from tuner.cli.models.answers import answer_text, change_from
from tuner.cli.models.profiling import Subject
from tuner.cli.models.turns import in_turn, singly
from tuner.compiler.readers.input_sizes import format_shape
from tuner.errors import InputError
from tuner.files import MAX_TEXT_BYTES, located, read_bytes
from tuner.kernels.core.layer import FLOAT_DTYPES, one_of
from tuner.model.model import loaded_for
from tuner.model.pipeline import open_whole_or_split
from tuner.reports.analysis.model_run import CHANGE_LIMITS, AnswerChange, ModelCheck
from tuner.table.table import Table

_PATIENCE_S = 30.0  # for which a model that seems slower is timed again
# When a machine slows the yardstick, a model that waits for memory escapes up to this power of that.
_UNFELT = 0.35


class _Bounds(NamedTuple):
    least_us: float
    most_us: float


@dataclass(frozen=True)
class Baseline:
    """Holds what the check needs of `tuner run --format json`."""

    device: str
    driver: str
    dtype: str
    inputs: Mapping[str, tuple[int, ...]]
    sample: str | None
    time_us: float
    machine_speed: float
    yardstick_speed: float
    answers: Mapping[str, str]

    @classmethod
    def read(cls, path: Path) -> "Baseline":
        with located(path):
            text = read_bytes(path, MAX_TEXT_BYTES)
            try:
                data = json.loads(text)
                baseline = cls(
                    str(data["device"]),
                    str(data["driver"]),
                    one_of("type", data["dtype"], FLOAT_DTYPES),
                    {name: tuple(map(int, shape)) for name, shape in data["inputs"].items()},
                    data["sample"],
                    float(data["time_us"]),
                    float(data["machine_speed"]),
                    float(data["yardstick_speed"]),
                    {name: str(one) for name, one in data["answers"].items()},
                )
                if not all(
                    0 < one < math.inf
                    for one in (baseline.time_us, baseline.machine_speed, baseline.yardstick_speed)
                ):
                    raise ValueError
            except (
                AttributeError,
                LookupError,
                OverflowError,
                RecursionError,
                TypeError,
                ValueError,
            ) as error:
                raise InputError(
                    "this is no baseline; write one with: tuner run MODEL --format json > FILE"
                ) from error
        return baseline


def check_model(
    source: str,
    path: Path | None,
    table: Table,
    device: str | None,
    dtype: str | None,
    inputs: Sequence[str],
    max_slowdown: float,
) -> ModelCheck:
    """Without a baseline's `path`, the untuned model is the baseline."""
    if not 0 <= max_slowdown < math.inf:
        raise InputError(f"--max-slowdown is a fraction such as 0.1, not {max_slowdown}")
    if path:
        baseline = Baseline.read(path)
        subject = _as_in(baseline, source, table, device, dtype, inputs)
    else:
        subject = Subject(source, table, device, dtype, inputs)
        baseline = _untuned_baseline(subject)
    same_driver = subject.loaded.target.driver == baseline.driver

    def measured() -> _Bounds:
        if not same_driver:  # which would compile the yardstick in its own way
            best_us = float(
                in_turn([subject.loaded.launch_and_wait], profiling.YARDSTICK_S)[0].turns_us.min()
            )
            return _Bounds(best_us, best_us)
        runs, per_s = subject.loaded.in_yardsticks(profiling.YARDSTICK_S)
        time_us = runs / baseline.machine_speed * 1e6
        return _Bounds(*sorted((time_us, time_us * (baseline.yardstick_speed / per_s) ** _UNFELT)))

    return ModelCheck(
        model=source,
        against=str(path) if path else "the untuned model",
        baseline_us=baseline.time_us,
        time_us=_settled(measured, baseline.time_us * (1 + max_slowdown / 2)),
        by_clock=not same_driver or any(one.on_cpu for one in subject.loaded.labels),
        max_slowdown=max_slowdown,
        answers=dict(_changes(baseline, subject)),
        max_change=CHANGE_LIMITS["f16" if subject.quantised else baseline.dtype],
    )


def _as_in(
    baseline: Baseline,
    source: str,
    table: Table,
    device: str | None,
    dtype: str | None,
    inputs: Sequence[str],
) -> Subject:
    if table.target.name != baseline.device:
        raise InputError(f"the baseline is of {baseline.device}, and this is {table.target.name}")
    if dtype not in (None, baseline.dtype):
        raise InputError(
            f"the baseline is in {baseline.dtype}, not {dtype}; leave --dtype out, or make a new one"
        )
    with located(source):
        names = list(open_whole_or_split(Path(source).expanduser())[0].inputs)
    if names != list(baseline.inputs):
        raise InputError(f"the baseline is of a model with the inputs {list(baseline.inputs)}, not {names}")
    if baseline.sample and not inputs:
        raise InputError("the baseline was made with real inputs; give the same --input")
    sizes = [f"{name}={format_shape(shape)}" for name, shape in baseline.inputs.items() if shape]
    subject = Subject(source, table, device, baseline.dtype, inputs or sizes)
    if (subject.sample, subject.sizes) != (baseline.sample, baseline.inputs):
        raise InputError("the baseline was made with other inputs; give the same --input, or make a new one")
    return subject


def _untuned_baseline(subject: Subject) -> Baseline:
    if not (untuned := subject.untuned()):
        raise InputError(
            "no step on the device is tuned, so there is nothing to check against; write a baseline with "
            "`tuner run MODEL --format json > FILE`, and give it as --baseline"
        )
    answers = {name: answer_text(y) for name, y in subject.outputs_of(untuned).items()}
    loaded, (call,) = loaded_for(untuned, subject.feed), in_turn([singly(subject.calls(untuned))], 1)
    runs, per_s = loaded.in_yardsticks(profiling.YARDSTICK_S)
    speed = runs / call.time_us * 1e6
    target = loaded.target
    return Baseline(
        target.name, target.driver, untuned.dtype, subject.sizes, None, call.time_us, speed, per_s, answers
    )


def _settled(measured: Callable[[], _Bounds], clearly_fine_us: float) -> float:
    """A doubtful measurement gives way to several, of which those with the closest bounds count."""
    ends, found = time.monotonic() + _PATIENCE_S - profiling.YARDSTICK_S, [measured()]
    while found[0].most_us > clearly_fine_us and time.monotonic() < ends:
        found.append(measured())
    found.sort(key=lambda one: one.most_us / one.least_us)
    return statistics.median_low(one.least_us for one in found[: len(found) // 2 + 1])


def _changes(baseline: Baseline, subject: Subject) -> Iterator[tuple[str, AnswerChange]]:
    for name in dict.fromkeys([*baseline.answers, *subject.outputs]):
        try:
            yield name, AnswerChange(*change_from(baseline.answers[name], subject.outputs[name]))
        except (KeyError, ValueError):
            yield name, AnswerChange(math.inf, "")
