"""What `tuner run` prints."""

import shlex
from collections.abc import Iterator, Sequence

from tuner.kernels.core.limits import format_size
from tuner.reports.analysis.model_run import ERROR_LIMITS, ModelRun, PeerComparison, StepTime
from tuner.reports.text.blocks import Block, Grid, as_text, terminal_width
from tuner.reports.wording import counted, duration, ratio

_LISTED_STEPS = 15
_NAME_LENGTH = 36


def run_text(run: ModelRun, flags: Sequence[str]) -> str:
    """`flags` are those that a sweep of the same steps needs."""
    sizes = ", ".join(f"{name}={'x'.join(map(str, shape))}" for name, shape in run.inputs.items())
    memory = f"{format_size(run.peak_bytes)} on the device, of which {format_size(run.activation_bytes)}"
    rows = [
        ("time", f"{duration(run.time_us)} a run, in {run.launches:,} launch{'es' * (run.launches > 1)}"),
        ("call", f"{duration(run.call_us)} with the copies to and from the device"),
        ("peak memory", f"{memory} for activations"),
        *(_comparison(run, run.comparison) if run.comparison else ()),
    ]
    blocks: list[Block] = [
        Grid(("model", f"{run.model} ({sizes}), in {run.dtype} on {run.device}"), "<<", rows)
    ]
    if run.steps:
        blocks += _profile(run.steps)
    text = as_text(blocks, terminal_width())
    if run.untuned_steps:
        command = shlex.join(["tuner", "sweep", run.model, *flags])
        text += f"\nNot tuned on this device: {counted(run.untuned_steps, 'step')}. Run: {command}\n"
    return text


def _comparison(run: ModelRun, peer: PeerComparison) -> Iterator[tuple[str, str]]:
    speed = ratio(peer.call_us / run.call_us)
    yield peer.runtime, f"{duration(peer.call_us)} a call on the CPU, so we run at {speed} its speed"
    limit = ERROR_LIMITS[run.dtype]
    for name, error in peer.errors.items():
        worst = peer.differences[name]
        remark = f", over the {limit:g} expected; no element is off by more than {worst:.1e}"
        remark += ". The output is nearly zero on random inputs, so compare on a real one" * (
            worst < limit / 10
        )
        yield "error", f"{error:.1e} in {name}{remark * (not error <= limit)}"


def _profile(steps: Sequence[StepTime]) -> list[Block]:
    total_us = sum(step.time_us for step in steps) or 1
    costliest = sorted(steps, key=lambda step: -step.time_us)[:_LISTED_STEPS]
    rows = [
        (
            _shortened(step.name, steps),
            step.work + " (untuned)" * (not step.tuned),
            duration(step.time_us),
            f"{step.time_us / total_us:.1%}",
        )
        for step in costliest
    ]
    return [
        f"The costliest of {counted(len(steps), 'step')}, each timed alone by the device:",
        Grid(("step", "work", "time", "share"), "<<>>", rows),
    ]


def _shortened(name: str, steps: Sequence[StepTime]) -> str:
    """Keeps only its end, unless another step's name ends in the same way."""
    end = name[3 - _NAME_LENGTH :]
    shared = any(step.name != name and step.name.endswith(end) for step in steps)
    return name if len(name) <= _NAME_LENGTH or shared else f"...{end}"
