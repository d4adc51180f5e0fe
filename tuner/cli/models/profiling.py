"""What `tuner run` measures: a model on random inputs, alone or beside its format's own runtime."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from tuner.cli.models.peers import open_peer
from tuner.cli.models.variants import flagged_sizes
from tuner.compiler.readers.formats import open_model
from tuner.device.listing import usable_cores
from tuner.errors import InputError
from tuner.files import located
from tuner.kernels.core.operands import Array
from tuner.model.model import Model, loaded_at
from tuner.model.sensitivity import relative_error
from tuner.reports.analysis.model_run import ModelRun, PeerComparison, StepTime
from tuner.table.table import Table

_TURNS, _TURN_S, _SAMPLE_S = 5, 0.2, 0.01


def measure(
    source: str,
    table: Table | None,
    device: str | None,
    dtype: str | None,
    inputs: Sequence[str],
    *,
    profile: bool,
    compare: bool,
) -> ModelRun:
    path = Path(source).expanduser()
    with located(source):
        sizes, *others = flagged_sizes(open_model(path), source, inputs)
        if others:
            raise InputError("`tuner run` takes one size for each input")
        peer = open_peer(path, sizes, len(usable_cores())) if compare else None
    model = Model(source, table, dtype, sizes, device)
    feed = random_inputs(
        {name: (one.shape, one.element) for name, one in loaded_at(model, sizes).inputs.items()}
    )
    ours = dict(zip(model.output_names, model.run(None, feed), strict=True))
    loaded = loaded_at(model, sizes)  # which an overflow has replaced
    theirs = peer.run(feed) if peer else {}
    peers = [_repeated(lambda: peer.run(feed))] if peer else []
    time_us, call_us, *peer_us = in_turn_us(
        [loaded.launch_and_wait, _repeated(lambda: model.run(None, feed)), *peers]
    )
    step_times_us = loaded.step_times_us(max(3, min(20, round(1e6 / time_us)))) if profile else ()
    return ModelRun(
        model=source,
        device=loaded.target.name,
        dtype=model.dtype,
        inputs=sizes,
        time_us=time_us,
        call_us=call_us,
        launches=loaded.launches,
        peak_bytes=loaded.peak_bytes,
        activation_bytes=loaded.shared_bytes,
        layers=len(loaded.sources),
        measured_layers=sum(one == "measured" for one in loaded.sources),
        untuned_steps=sum(not one.tuned for one in loaded.labels),
        fallbacks=loaded.fallbacks,
        steps=[StepTime(*label, own_us) for label, own_us in zip(loaded.labels, step_times_us, strict=False)],
        comparison=peer and _compared(peer.name, peer_us[0], ours, theirs),
    )


def random_inputs(kinds: Mapping[str, tuple[tuple[int, ...], str]]) -> dict[str, Array]:
    """Draws floats from 0 to 1, or whole numbers from 0 to 127, for each (shape, element)."""
    rng = np.random.default_rng(0)
    return {
        name: np.asarray(rng.random(shape, np.float32) * (128 if "int" in element else 1)).astype(element)
        for name, (shape, element) in kinds.items()
    }


def in_turn_us(runs: Sequence[Callable[[int], object]]) -> list[float]:
    """Each `run(count)` makes so many runs, and waits for them.

    They take turns, so that all meet the same machine. Other work only ever adds time, so each one's time is
    the median of its best turn.
    """
    return np.min([[_turn_us(run) for run in runs] for _ in range(_TURNS)], axis=0).tolist()  # type: ignore[no-any-return]


def _turn_us(run: Callable[[int], object]) -> float:
    """The first sample is dropped: it warms the device up, while the last turn's threads go to sleep."""
    count, samples_us, ends = 1, list[float](), time.perf_counter() + _TURN_S
    while len(samples_us) < 2 or time.perf_counter() < ends:
        started = time.perf_counter()
        run(count)
        samples_us.append((time.perf_counter() - started) * 1e6 / count)
        count = max(1, min(16, round(_SAMPLE_S * 1e6 / samples_us[-1])))
    return statistics.median(samples_us[1:])


def _repeated(call: Callable[[], object]) -> Callable[[int], None]:
    def run(count: int) -> None:
        for _ in range(count):
            call()

    return run


def _compared(
    runtime: str, call_us: float, ours: Mapping[str, Array], theirs: Mapping[str, Array]
) -> PeerComparison:
    errors = {name: relative_error(y, theirs[name]) for name, y in ours.items()}
    differences = {name: float(np.abs(y.astype(np.float64) - theirs[name]).max()) for name, y in ours.items()}
    return PeerComparison(runtime, call_us, errors, differences)
