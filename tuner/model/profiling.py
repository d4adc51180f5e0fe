"""What `tuner run` measures: a model on random inputs, alone or beside its format's own runtime."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from tuner.device.discovery.listing import usable_cores
from tuner.errors import InputError
from tuner.kernels.core.operands import Array
from tuner.model.model import Model, loaded_at
from tuner.model.peers import Peer, open_peer
from tuner.model.readers.formats import open_model
from tuner.model.variants import flagged_sizes
from tuner.reports.analysis.model_run import Comparison, ModelRun, StepTime
from tuner.sources.files import located
from tuner.table.table import Table

_WARM_UP_S, _SAMPLE_S, _SAMPLES = 0.3, 0.01, 15
_MOST_S = 3.0  # for the samples of one time, once there are three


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
    loaded = loaded_at(model, sizes)
    feed = random_inputs({name: (one.shape, one.element) for name, one in loaded.inputs.items()})
    outputs = model.run(None, feed)
    time_us = median_us(loaded.launch_and_wait)
    call_us = median_us(_repeated(lambda: model.run(None, feed)))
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
        steps=[StepTime(*label, own_us) for label, own_us in zip(loaded.labels, step_times_us, strict=False)],
        comparison=peer and _compared(peer, feed, dict(zip(model.output_names, outputs, strict=True))),
    )


def random_inputs(kinds: Mapping[str, tuple[tuple[int, ...], str]]) -> dict[str, Array]:
    """For each (shape, element): floats from 0 to 1, or whole numbers from 0 to 127."""
    rng = np.random.default_rng(0)
    return {
        name: np.asarray(rng.random(shape, np.float32) * (128 if "int" in element else 1)).astype(element)
        for name, (shape, element) in kinds.items()
    }


def relative_error(ours: Array, theirs: Array) -> float:
    """In the norm, as for a layer."""
    difference = np.linalg.norm((ours.astype(np.float64) - theirs).ravel())
    return float(difference / (np.linalg.norm(theirs.astype(np.float64).ravel()) or 1))


def median_us(run: Callable[[int], object]) -> float:
    """`run(count)` makes so many runs, and waits for them."""

    def sample_us(count: int) -> float:
        started = time.perf_counter()
        run(count)
        return (time.perf_counter() - started) * 1e6 / count

    count, started = 1, time.perf_counter()
    while time.perf_counter() < started + _WARM_UP_S:
        count = max(1, min(16, round(_SAMPLE_S * 1e6 / sample_us(count))))
    samples_us: list[float] = []
    while len(samples_us) < 3 or (len(samples_us) < _SAMPLES and time.perf_counter() < started + _MOST_S):
        samples_us.append(sample_us(count))
    return statistics.median(samples_us)


def _repeated(call: Callable[[], object]) -> Callable[[int], None]:
    def run(count: int) -> None:
        for _ in range(count):
            call()

    return run


def _compared(peer: Peer, feed: Mapping[str, Array], ours: Mapping[str, Array]) -> Comparison:
    theirs = peer.run(feed)
    errors = {name: relative_error(y, theirs[name]) for name, y in ours.items()}
    return Comparison(peer.name, median_us(_repeated(lambda: peer.run(feed))), errors)
