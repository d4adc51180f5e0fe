"""What `tuner run` measures: a model beside its untuned self, and beside its format's own runtime."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from tuner.cli.models.answers import answer_text
from tuner.cli.models.peers import Peer, open_peer
from tuner.cli.models.turns import Timing, in_turn, singly
from tuner.cli.models.variants import flagged_inputs, random_inputs
from tuner.device.listing import usable_cores
from tuner.errors import DeviceError, InputError
from tuner.files import located
from tuner.kernels.core.operands import Array
from tuner.model.errors import relative_error, worst_part
from tuner.model.model import Model, loaded_for, unfit_of
from tuner.model.pipeline import open_whole_or_split
from tuner.reports.analysis.model_run import ModelRun, PeerComparison, Rival, StepTime
from tuner.table.table import Table, untuned_table

_RIVAL_S = 1.0  # of turns, for each thing that is timed
YARDSTICK_S = 6.0


class Subject:
    """A model that has run once, on the real inputs that the flags name or else on random ones."""

    def __init__(
        self, source: str, table: Table, device: str | None, dtype: str | None, inputs: Sequence[str]
    ) -> None:
        self.source, self._path, self._table = source, Path(source).expanduser(), table
        with located(source):
            file, _ = open_whole_or_split(self._path)
            (self.sizes, samples), *others = flagged_inputs(file, source, inputs)
            if others or len(samples) > 1:
                raise InputError("give --input once for each input")
        self.feed = samples[0] if samples else random_inputs(file, self.sizes)
        del file
        self.sample = _digest(self.feed) if samples else None
        sample = self.feed if samples else None
        self._open = partial(Model, source, dtype=dtype, inputs=self.sizes, device=device, sample=sample)
        self.model = self._open(table)
        self.outputs = self.outputs_of(self.model)
        self.loaded = loaded_for(self.model, self.feed)  # which an overflow has replaced
        self.quantised = any(one.in_floats or one.dtype == "int8" for one in self.loaded.labels)
        self._plain = untuned_table(self.loaded.target, table.limits)
        self.has_own_table = bool(table.steps) or table.measured.keys() != self._plain.measured.keys()

    def outputs_of(self, model: Model) -> dict[str, Array]:
        return _with_numbers(dict(zip(model.output_names, model.run(None, self.feed), strict=True)))

    def untuned(self) -> Model | None:
        """Returns the model as it runs without the table, unless that is the same or has no room."""
        if self.has_own_table and any(one.tuned and not one.on_cpu for one in self.loaded.labels):
            with suppress(DeviceError):
                return self._open(self._plain)
        return None

    def peer(self, *, plain: bool = False) -> Peer:
        with located(self.source):
            return open_peer(self._path, self.sizes, len(usable_cores()), plain=plain)

    def calls(self, model: Model) -> "partial[list[Array]]":
        return partial(model.run, None, self.feed)


def measure(subject: Subject, *, profile: bool, compare: bool, as_baseline: bool) -> ModelRun:
    loaded, untuned, peer = subject.loaded, subject.untuned(), subject.peer() if compare else None
    theirs = (subject.peer(plain=True) if subject.quantised else peer).run(subject.feed) if peer else {}
    calls = {"call": subject.calls(subject.model)}
    calls |= {"untuned": subject.calls(untuned)} if untuned else {}
    runs = {name: singly(call) for name, call in calls.items()} | {"run": loaded.launch_and_wait}
    runs |= {"peer": singly(partial(peer.run, subject.feed))} if peer else {}
    steps_us: list[list[float]] = []
    each_turn = (lambda: steps_us.append(loaded.step_times_us())) if profile else bool
    timings = dict(
        zip(runs, in_turn(list(runs.values()), _RIVAL_S * (1 + len(runs)), each_turn), strict=True)
    )
    call, run = timings["call"], timings["run"]
    time_us = min(run.time_us, call.time_us)  # a call includes a run, so any excess is noise
    step_times_us = _shares(np.array(steps_us), run) * time_us if profile else ()
    yardsticks = loaded.in_yardsticks(YARDSTICK_S) if as_baseline else None
    return ModelRun(
        model=subject.source,
        device=loaded.target.name,
        driver=loaded.target.driver,
        dtype=subject.model.dtype,
        quantised=subject.quantised,
        inputs=subject.sizes,
        sample=subject.sample,
        kept_in_f32=list(unfit_of(subject.model)),
        time_us=time_us,
        call_us=call.time_us,
        call_tail_us=call.tail * call.time_us,
        noise=call.noise,
        machine_speed=yardsticks and yardsticks.runs / time_us * 1e6,
        yardstick_speed=yardsticks and yardsticks.per_s,
        launches=loaded.launches,
        parts_on_cpu=sum(bool(one.on_cpu) for one in loaded.labels),
        peak_bytes=loaded.peak_bytes,
        activation_bytes=loaded.shared_bytes,
        layers=len(loaded.sources),
        measured_layers=sum(one == "measured" for one in loaded.sources),
        untuned_steps=sum(not one.tuned for one in loaded.labels),
        table_fits=subject.model.table_fits or not subject.has_own_table,
        fallbacks=loaded.fallbacks,
        steps=[
            StepTime(
                one.name, one.work, one.dtype, one.tuned, one.kind, one.in_floats, one.on_cpu, float(own_us)
            )
            for one, own_us in zip(loaded.labels, step_times_us, strict=False)
        ],
        untuned=Rival(**_figures(timings["untuned"])) if untuned else None,
        comparison=peer and _compared(peer.name, timings["peer"], subject.outputs, _with_numbers(theirs)),
        answers={name: answer_text(y) for name, y in subject.outputs.items()},
    )


def _with_numbers(outputs: Mapping[str, object]) -> dict[str, Array]:
    """Leaves out sequences, maps, strings and empty tensors."""
    arrays = {name: y for name, y in outputs.items() if isinstance(y, np.ndarray)}
    return {name: y.copy() for name, y in arrays.items() if y.size and y.dtype != object}


def _shares(steps_us: Array, run: Timing) -> Array:
    """Returns each step's share of a run. Timing a launch lengthens it, so the sum is held to the whole."""
    shares = np.median(steps_us / run.turns_us[:, None], axis=0)
    return np.asarray(shares / max(shares.sum(), 1))


def _figures(timing: Timing) -> dict[str, float]:
    return {"call_us": timing.time_us, "call_tail_us": timing.tail * timing.time_us, "doubt": timing.doubt}


def _compared(
    runtime: str, timing: Timing, ours: Mapping[str, Array], theirs: Mapping[str, Array]
) -> PeerComparison:
    shapes = [{(name, y.shape) for name, y in outputs.items()} for outputs in (ours, theirs)]
    for name, _ in sorted(shapes[0] ^ shapes[1]):
        raise InputError(
            f"{name} has another shape in {runtime}, so the two cannot be compared. "
            "A model that draws random numbers needs inputs that turn those off"
        )
    worst = {name: worst_part(y, theirs[name]) for name, y in ours.items()}
    with np.errstate(invalid="ignore"):
        off = {
            name: np.where(y == theirs[name], 0, y.astype(float) - theirs[name]) for name, y in ours.items()
        }
    return PeerComparison(
        **_figures(timing),
        runtime=runtime,
        errors={name: relative_error(y, theirs[name]) for name, y in ours.items()},
        part_errors={name: one.error for name, one in worst.items()},
        worst_parts={name: one.part for name, one in worst.items()},
        differences={name: float(np.abs(one).max()) for name, one in off.items()},
    )


def _digest(feed: Mapping[str, Array]) -> str:
    return hashlib.sha256(b"".join(x.tobytes() for x in feed.values())).hexdigest()[:16]
