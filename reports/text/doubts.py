"""A doubt is what a reader must know before trusting a device's figures. Some have a remedy."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tuner.errors import Status
from tuner.kernels.core.problem import Problem
from tuner.reports.analysis.searches import FEW_TRIALS, is_short
from tuner.reports.wording import counted
from tuner.results.devices import DeviceResults
from tuner.results.layers import UNCONFIRMED, UNMEASURED, MethodResult, Result
from tuner.results.lower_bounds import Share, summarise


class Doubt(NamedTuple):
    text: str
    retime: bool = False  # whether `tuner check --update` settles it

    def __str__(self) -> str:
        return self.text + " `tuner check --update` measures again." * self.retime


def about_times(results: DeviceResults) -> Iterator[Doubt]:
    found = results.by_problem
    if not any(result.winner for result in found):
        yield Doubt(
            "No method has a usable result. `tuner sweep` goes on where one stopped, `tuner devices` tests "
            "the device, and --fast-math, --max-error and --max-workspace set limits."
        )
    if stale := sum(result.stale for result in found):
        yield Doubt(f"Stale: {counted(stale, 'winner')} from another driver or older kernels.", retime=True)
    if noisy := sum(result.noisy for result in found):
        text = (
            f"Noisy: on {counted(noisy, results.noun)}, the times varied too much to be sure of the winner."
        )
        yield Doubt(f"{text} Use a quiet machine.", retime=True)
    if untried := sum(any(e.status == UNMEASURED for e in one.entries.values()) for one in found):
        yield Doubt(
            f"Unmeasured: {counted(untried, results.noun)} with a method that applies and has no time."
        )


def about_peak_rates(shares: Mapping[Problem, Share]) -> Iterator[Doubt]:
    if (bounds := summarise(shares.values())) and bounds.beaten:
        yield Doubt(
            f"The peak rates are too low: {counted(bounds.beaten, 'winner')} beat them, so the machine was "
            "probably busy as they were measured.",
            retime=True,
        )


def about_short_searches(results: DeviceResults) -> Iterator[Doubt]:
    if short := sum(map(is_short, results.by_problem)):
        yield Doubt(
            f"Short search: on {counted(short, results.noun)}, the winning method had fewer than "
            f"{FEW_TRIALS} trials. A sweep with more --trials or --time may gain more."
        )


def about_search(results: DeviceResults) -> Iterator[Doubt]:
    yield from about_short_searches(results)
    if causes := Counter(entry.status for one in results.by_problem if one.winner for entry in failed(one)):
        listed = ", ".join(
            f"{status} on {counted(count, results.noun)}" for status, count in causes.most_common()
        )
        yield Doubt(f"Some methods gave no usable result: {listed}. --detail has the causes.")


def failed(result: Result) -> Iterator[MethodResult]:
    """Yields the methods that were tried and have no usable result, other than for being slow."""
    fine = Status.OK, Status.NOT_APPLICABLE, UNMEASURED, *[UNCONFIRMED] * bool(result.winner)
    return (entry for entry in result.entries.values() if entry.status not in fine)
