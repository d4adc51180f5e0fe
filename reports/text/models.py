"""Words the times of whole models, and lists their steps."""

from collections.abc import Iterator, Sequence

from tuner.kernels.core.limits import format_size
from tuner.reports.analysis.frames import adds_up
from tuner.reports.analysis.models import ModelFigures, StepFigures
from tuner.reports.analysis.names import short_label, shortener
from tuner.reports.text.blocks import Block, Grid, Heading
from tuner.reports.text.winners import winner_text
from tuner.reports.wording import counted, duration, gain, ratio
from tuner.results.layers import Result


def totals(models: Sequence[ModelFigures]) -> Iterator[Block]:
    rows = [
        (
            one.name,
            *(duration(one.before_us), duration(one.after_us), gain(one.before_us, one.after_us)),
            format_size(one.peak_bytes) if one.peak_bytes else "-",
            *(f"{one.uses:,}", duration(one.default_us), duration(one.time_us)),
        )
        for one in models
    ]
    if rows:
        titles = ("model", "before", "after", "gain", "memory", "steps", "sum of defaults", "sum of winners")
        yield Grid(titles, "<>>>>>>>", rows)
        yield " ".join([*total_notes(models), "The sums time each step alone."])


def total_notes(models: Sequence[ModelFigures]) -> Iterator[str]:
    yield "Before and after are the whole model's times around its last sweep."
    if any(one.after_us is None for one in models):
        yield (
            "A model has no times or memory if its sweep stopped early or had other limits, or if a filter "
            "leaves out some of its steps."
        )


def step_lists(models: Sequence[ModelFigures], most: int | None = None) -> Iterator[Block]:
    """Lists the `most` costliest steps of each model, or else all of them."""
    for model in models:
        yield Heading(f"Steps of {model.name}")
        left_out = len(model.steps) - len(shown := model.steps[:most])
        notes = [f"--detail has {counted(left_out, 'more step')}."] * bool(left_out)
        yield from steps(shown, [*kept_notes(model), *notes])


def pair_notes(shown: Sequence[tuple[Result, StepFigures]]) -> Iterator[str]:
    if not all(adds_up(result.problem) for result, _ in shown):
        yield (
            "A pair does the work of two other steps in one launch, and takes their place where it is "
            "faster. Shares and sums count those two steps, and not the pair."
        )


def kept_notes(model: ModelFigures) -> Iterator[str]:
    if model.kept:
        yield (
            f"For {counted(model.kept, 'step')}, the timing of the whole model kept another choice than the "
            "winner."
        )


def steps(shown: Sequence[tuple[Result, StepFigures]], more_notes: Sequence[str] = ()) -> Iterator[Block]:
    """Namesakes need no labels of their own here, since the next column tells them apart."""
    shorten = shortener(result.problem for result, _ in shown)
    repeated = any(step.uses > 1 for _, step in shown)
    rows = [
        (
            short_label(result.problem, shorten),
            step.description,
            winner_text(result),
            *[f"{step.uses:,}"] * repeated,
            duration(result.spent_us or None),
            "-" if step.share is None else f"{step.share:.0%}",
            ratio(step.gain),
            f"{step.runner_up} {ratio(step.margin)}{'~' * step.runner_up_screened}" if step.margin else "-",
        )
        for result, step in shown
    ]
    titles = ("step", "what it does", "winner", *["uses"] * repeated, "time", "share", "gain", "runner-up")
    yield Grid(titles, "<<<" + ">" * (len(titles) - 4) + "<", rows)
    notes = ["A runner-up with ~ was only screened."] * any(step.runner_up_screened for _, step in shown)
    if text := " ".join([*notes, *pair_notes(shown), *more_notes]):
        yield text
