"""What `tuner run` and `tuner check MODEL` print."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tuner.escape import command_text
from tuner.kernels.core.limits import format_size
from tuner.reports.analysis.model_run import (
    ERROR_LIMITS,
    ModelCheck,
    ModelRun,
    PeerComparison,
    Rival,
    StepTime,
)
from tuner.reports.text.blocks import Block, Grid, as_text, terminal_width
from tuner.reports.wording import counted, duration, listed, ratio

_LISTED_STEPS = 15
_NAME_LENGTH = 36
_NOISY = 0.15  # between the slower and the faster turns
_DOUBTFUL = 0.03  # of a ratio


def run_text(run: ModelRun, flags: Sequence[str]) -> str:
    """`flags` are those that a sweep of the same steps needs."""
    sizes = ", ".join(f"{name}={'x'.join(map(str, shape))}" for name, shape in run.inputs.items())
    memory = f"{format_size(run.peak_bytes)} on the device, of which {format_size(run.activation_bytes)}"
    rows = [
        ("time", f"{duration(run.time_us)} a run, in {run.launches:,} launch{'es' * (run.launches > 1)}"),
        (
            "call",
            f"{duration(run.call_us)} with the copies; 19 in 20 took under {duration(run.call_tail_us)}",
        ),
    ]
    if run.parts_on_cpu:
        rows.append(
            ("on the CPU", f"{counted(run.parts_on_cpu, 'part')} in ONNX Runtime; --profile says why")
        )
    if run.untuned:
        rows.append(
            ("untuned", f"{duration(run.untuned.call_us)} a call, so tuning gains {_lead(run, run.untuned)}")
        )
    if peer := run.comparison:
        rows.append(
            (peer.runtime, f"{duration(peer.call_us)} a call on the CPU, so our speed is {_lead(run, peer)}")
        )
    rows += [("peak memory", f"{memory} for activations"), *(_errors(peer) if peer else ())]
    blocks: list[Block] = [
        Grid(
            (
                "model",
                f"{run.model} ({sizes}), in {'8 bits and ' * run.quantised}{run.dtype} on {run.device}",
            ),
            "<<",
            rows,
        ),
        *_remarks(run),
        *(_profile(run) if run.steps else ()),
    ]
    text = as_text(blocks, terminal_width())
    if run.untuned_steps or not run.table_fits:
        command = command_text(["tuner", "sweep", run.model, *flags])
        lack = "The table is of another device, driver or release"
        lack = f"Not tuned on this device: {counted(run.untuned_steps, 'step')}" if run.table_fits else lack
        text += f"\n{lack}. Run: {command}\n"
    return text


def check_text(check: ModelCheck) -> str:
    causes = ["it is slower"] * check.slower + [f"{name} has changed" for name in check.changed]
    verdict = (
        f"FAILED against {check.against}: {listed(causes)}." if causes else f"Passed against {check.against}."
    )
    change = f"{check.time_us / check.baseline_us - 1:+.1%}, where {check.max_slowdown:+.0%} is allowed"
    rows = [("time", f"{duration(check.time_us)} against {duration(check.baseline_us)}: {change}")]
    for name, one in check.answers.items():
        found = f"changed by {one.change:.1e} in {one.part}, where {check.max_change:g} is allowed"
        found = "the same" if not one.change else found if one.part else "has another name or shape"
        rows.append((name, found))
    how = (
        "The driver has changed or ONNX Runtime runs a part, so this is the best time by the clock, "
        "and a busy machine adds to it."
        if check.by_clock
        else "The time is corrected to the speed that the machine had for the baseline."
    )
    return as_text([verdict, Grid(("model", check.model), "<<", rows), how], terminal_width())


def _lead(run: ModelRun, rival: Rival) -> str:
    return ratio(rival.call_us / run.call_us) + f", give or take {rival.doubt:.0%}" * (
        rival.doubt > _DOUBTFUL
    )


def _errors(peer: PeerComparison) -> Iterator[tuple[str, str]]:
    for name, error in peer.errors.items():
        worst = f"{peer.part_errors[name]:.1e} in its worst part, {peer.worst_parts[name]}"
        yield "error", f"{error:.1e} in {name}; {worst}"


def _remarks(run: ModelRun) -> Iterator[str]:
    if run.comparison:
        yield _verdict(run, run.comparison)
    if run.kept_in_f32:
        yield (
            f"This input keeps {counted(len(run.kept_in_f32), 'step')} in f32. For the same in your program, "
            "give it to Model as `sample`, and to `tuner export` as --input."
        )
    if run.noise > _NOISY:
        yield (
            f"The machine is noisy: its slower turns took {run.noise:.0%} longer than its faster ones. "
            "The times may differ on another run, but their ratios were taken turn by turn."
        )


def _verdict(run: ModelRun, peer: PeerComparison) -> str:
    if run.quantised:
        return (
            f"The errors are against {peer.runtime}'s plain kernels. A value that lies almost halfway may "
            "be rounded either way, and later layers spread that, so an 8-bit model has no fixed limit. "
            f"No element is off by more than {max(peer.differences.values(), default=0):.2g}."
        )
    limit, data = ERROR_LIMITS[run.dtype], "this input" if run.sample else "random inputs"
    over = [name for name, error in peer.part_errors.items() if not max(error, peer.errors[name]) <= limit]
    advice = " Only real ones can settle that, so give --input FILE.npy." * (not run.sample)
    if not over:
        said = f"On {data}, {run.dtype} is accurate enough: every part of every output is within {limit:g}."
        return said + advice * (run.dtype == "f16")
    worst = max(peer.differences[name] for name in over)
    return (
        f"On {data}, {run.dtype} is NOT accurate enough: a part of {listed(over)} is over {limit:g}. "
        f"No element is off by more than {worst:.1e}.{advice}"
    )


def _profile(run: ModelRun) -> list[Block]:
    def figures(time_us: float) -> tuple[str, str]:
        return duration(time_us), f"{time_us / run.call_us:.1%}"

    steps, kinds = run.steps, defaultdict[str, list[float]](list)
    for step in steps:
        kinds[step.kind].append(step.time_us)
    by_kind = sorted(kinds.items(), key=lambda item: -sum(item[1]))
    totals = [
        *((kind, f"{len(own):,}", *figures(sum(own))) for kind, own in by_kind),
        ("between launches", "", *figures(max(run.time_us - sum(step.time_us for step in steps), 0))),
        ("copies and the call itself", "", *figures(run.call_us - run.time_us)),
        ("a call", f"{len(steps):,}", *figures(run.call_us)),
    ]
    rows = [
        (_shortened(step.name, steps), _work(step, run), *figures(step.time_us))
        for step in sorted(steps, key=lambda step: -step.time_us)[:_LISTED_STEPS]
    ]
    reasons = defaultdict[str, list[StepTime]](list)
    on_device = [step for step in steps if not step.on_cpu]
    for step in sorted(on_device, key=lambda step: (step.in_floats, -step.time_us)):
        reasons[f"in floats: {step.in_floats}" if step.in_floats else "in integers"].append(step)
    arithmetic = [
        (why, _shortened(own[0].name, steps), f"{len(own):,}", *figures(sum(one.time_us for one in own)))
        for why, own in reasons.items()
    ]
    on_cpu = [
        (_shortened(step.name, steps), step.on_cpu, *figures(step.time_us))
        for step in sorted(steps, key=lambda step: -step.time_us)
        if step.on_cpu
    ][:_LISTED_STEPS]
    return [
        Grid(("where the time goes", "steps", "time", "share"), "<>>>", totals),
        *[Grid(("arithmetic", "such as", "steps", "time", "share"), "<<>>>", arithmetic)] * run.quantised,
        *[Grid(("ONNX Runtime's part", "why", "time", "share"), "<<>>", on_cpu)] * bool(on_cpu),
        Grid(("the costliest steps", "work", "time", "share"), "<<>>", rows),
    ]


def _work(step: StepTime, run: ModelRun) -> str:
    return (
        step.work
        + f" in {step.dtype}" * (run.quantised and not step.on_cpu)
        + " (untuned)" * (not step.tuned)
    )


def _shortened(name: str, steps: Sequence[StepTime]) -> str:
    """Keeps only its end, unless another step's name ends in the same way."""
    end = name[3 - _NAME_LENGTH :]
    shared = any(step.name != name and step.name.endswith(end) for step in steps)
    return name if len(name) <= _NAME_LENGTH or shared else f"...{end}"
