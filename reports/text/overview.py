"""The default text report of one device fits a screen or two."""

from collections.abc import Callable, Iterator, Sequence

from tuner.kernels.core.network import Network
from tuner.kernels.methods.registry import METHOD_NAMES, find_library
from tuner.reports.analysis.frames import network_total
from tuner.reports.analysis.models import model_figures
from tuner.reports.analysis.names import Labeller, labeller
from tuner.reports.text import doubts, models, rule_words, sections
from tuner.reports.text.blocks import Block, Bullets, Commands, Grid, Heading
from tuner.reports.text.winners import why_no_winner
from tuner.reports.wording import counted, duration, gain
from tuner.results.devices import DeviceResults
from tuner.selection.derive import Selection

Command = Callable[..., str]  # from a command's name and further words, the line for the user to run

_LISTED = 5  # layers
_LISTED_STEPS = 10  # of each model, unless there are many models
_LISTED_NETWORKS = 12


def overview(results: DeviceResults, selections: Sequence[Selection], command: Command) -> Iterator[Block]:
    yield sections.title(results)
    for part in results.parts:
        yield from sections.part_heading(results, part)
        label = labeller(part.result_of)
        yield from _models(part) if part.by_step else _layers(part, label)
        yield from _without_winner(part, label)
    for selection in selections:
        yield from rule_words.rule_in_words(selection, results.target)
    found = list(_doubts(results, selections))
    if found:
        yield Heading("What to doubt")
        yield Bullets([doubt.text for doubt in found])
    yield Heading("What to run next")
    yield Commands(list(_next_steps(results, selections, any(doubt.retime for doubt in found), command)))


def _models(results: DeviceResults) -> Iterator[Block]:
    figures = model_figures(results)
    yield from models.totals(figures)
    yield " ".join(sections.headline(results))
    won = [one for one in figures if one.time_us]
    yield from models.step_lists(won, _LISTED_STEPS if len(won) < 3 else _LISTED)


def _layers(results: DeviceResults, label: Labeller) -> Iterator[Block]:
    yield " ".join(sections.headline(results))
    if won := [result for result in results.by_layer if result.winner]:
        yield from _totals(results)
        yield Heading("Where the time goes")
        costliest = sorted(won, key=lambda one: one.spent_us, reverse=True)[:_LISTED]
        yield sections.costs(results, costliest, label)
        if text := sections.nearness_text(results.lower_bounds):
            yield text


def _without_winner(results: DeviceResults, label: Labeller) -> Iterator[Block]:
    if lost := [result for result in results.by_problem if not result.winner]:
        ours = results.target.runs_ours and set(results.methods) <= set(METHOD_NAMES)
        methods = results.methods if ours else METHOD_NAMES
        rows = [(label(one.problem), why_no_winner(one, results.limits, methods)) for one in lost[:_LISTED]]
        more = [(f"and {len(lost) - _LISTED:,} more", "")] * (len(lost) > _LISTED)
        yield Grid((f"{results.noun} with no winner", "cause"), "<<", rows + more)


def _totals(results: DeviceResults) -> Iterator[Block]:
    networks = results.networks or [Network("all layers", tuple(one.layer for one in results.by_layer))]
    totals = [network_total(results, one) for one in networks[:_LISTED_NETWORKS]]
    on_device = results.target.kind != "cpu" and any(one.device_us for one in totals)
    titles = ["network", "layers", "default", "tuned", "gain"]
    titles += [f"device {title}" for title in titles[2:] if on_device]
    rows = []
    for one in totals:
        pairs = [(one.default_us, one.time_us), *[(one.default_device_us, one.device_us)] * on_device]
        cells = [cell for pair in pairs for cell in (*map(duration, pair), gain(*pair))]
        rows.append([one.name, f"{one.layers:,}", *cells])
    if results.target.imported:
        titles, rows = ["network", "layers", "time"], [[*row[:2], row[3]] for row in rows]
    yield Grid(titles, "<" + ">" * (len(titles) - 1), rows)
    notes = ["Each time is the sum over a network's tuned convolutions."]
    notes += ["The device times leave out the wait for the host to launch kernels."] * on_device
    if more := len(networks) - len(totals):
        notes.append(f"--detail has {counted(more, 'more network')}.")
    yield " ".join(notes)


def _doubts(results: DeviceResults, selections: Sequence[Selection]) -> Iterator[doubts.Doubt]:
    if results.target.imported:
        yield doubts.Doubt(sections.IMPORTED)
    parts = [part for part in results.parts if any(one.winner for one in part.by_problem)] or [results]
    for part in parts:
        yield from doubts.about_times(part)
    yield from doubts.about_peak_rates(results.lower_bounds)
    for part in results.parts:
        if lost := sum(not one.winner for one in part.by_problem):
            yield doubts.Doubt(f"The totals leave out {counted(lost, part.noun)} with no winner.")
    if skipped := sum(one.count for network in results.networks for one in network.skipped):
        text = f"The totals leave out {counted(skipped, 'layer')} that cannot be tuned. --detail says why."
        yield doubts.Doubt(text)
    for part in parts:
        yield from doubts.about_search(part)
    if uneven := sum(one.unevenly_searched for one in selections if one.scores):
        yield doubts.Doubt(rule_words.uneven_text(uneven))


def _next_steps(
    results: DeviceResults, selections: Sequence[Selection], retime: bool, command: Command
) -> Iterator[tuple[str, str]]:
    target = results.target
    if retime:
        yield command("check", "--update"), "time the winners again"
    if any(result.winner for result in results.by_problem):
        formats = find_library(target.library).formats()
        for name in formats:
            yield command("export", "--format", name, "-o", f"tuned.{name}"), "for the library to read"
        if not formats:
            yield command("export", "-o", "table.json"), "write the table for your program"
        yield command("report", "--top", "10"), f"the costliest {results.noun}s in full"
    yield command("report", "--detail"), "everything"
    if not target.imported and (unscored := [one for one in selections if not one.scored]):
        yield command("sweep", *rule_words.survey(unscored[0], target)), "measure more layers for the rule"
