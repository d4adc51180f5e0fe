"""Says what a gain is made of, why a winner won and whether its search had converged, from stored facts."""

from collections.abc import Iterator

from tuner.errors import Status
from tuner.kernels.core.limits import Limits, format_size
from tuner.reports.analysis.searches import PastSearch
from tuner.reports.wording import cause, counted, duration
from tuner.results.layers import UNCONFIRMED, Result
from tuner.results.picking import TIE, time_us

_QUIET_TRIALS = 10  # that gain nothing, and at least half of all, after which a search counts as converged


def gain_times(result: Result) -> str | None:
    """Returns the default's time and the winner's, of which the gain is the ratio."""
    if not (result.order and result.default):
        return None
    default_us, best_us = result.order.compared_us(result.default)
    where = " on the device" * result.order.by_device(result.default)
    return f"{_time(default_us)} to {_time(best_us)}{where}"


def why_it_won(result: Result, limits: Limits) -> Iterator[str]:
    """Compares the winner with the next method, and then names the faster ones that could not win."""
    if not result.winner:
        return
    if len(result.ranking) > 1:
        yield from _against_the_next(result)
    else:
        yield f"{result.winner.trial.method} won because no other method passed the final round."
    for entry in result.entries.values():
        own_us = entry.outcome.time_us if entry.outcome else None
        if own_us and own_us < time_us(result.winner):
            if entry.status == UNCONFIRMED:
                yield f"{entry.method} was screened at {_time(own_us)}, but only a finalist can win."
            elif entry.status in (Status.INACCURATE, Status.OVER_WORKSPACE):
                yield f"{entry.method} took {_time(own_us)}, but cannot win: {cause(entry, limits)}."


def convergence(search: PastSearch) -> str:
    """Goes by the first trial that was screened within `TIE` of the best of the search."""
    near = (number for number, own_us in search.records if own_us <= TIE * search.records[-1][1])
    found_at, margin = next(near, search.trials), f"{TIE - 1:.0%}"
    quiet = search.trials - found_at
    if quiet >= max(found_at, _QUIET_TRIALS):
        return (
            f"The winner's search seems to have converged: the last {quiet:,} of its {search.trials:,} "
            f"trials gained no more than {margin}."
        )
    if quiet < found_at and search.records and found_at > search.records[0][0]:
        return (
            f"The winner's search had not converged: it took {found_at:,} of its {search.trials:,} trials to "
            f"come within {margin} of its best time, so a longer one may gain more."
        )
    trials = counted(search.trials, "trial")
    return f"The winner's search had {trials}, too few to tell whether it had converged."


def _against_the_next(result: Result) -> Iterator[str]:
    assert result.order
    best, rival = result.ranking[:2]
    name, other = best.trial.method, rival.trial.method
    rival_us, best_us = result.order.compared_us(rival.outcome)
    times, where = _against(best_us, rival_us), ""
    if result.order.by_device(rival.outcome):
        yield f"The clock cannot tell {name} from {other}: {_against(time_us(best), time_us(rival))}."
        where = " on the device"
    if other not in result.tied:
        yield f"{name} won because it is faster{where} than {other}, the next method: {times}."
        return
    yield f"{name} is tied with {other}{where}: {times}."
    if best_us <= rival_us:
        return
    # The slower of the two won, so these are the figures that settle a tie.
    error, rival_error = best.outcome.error or 0.0, rival.outcome.error or 0.0
    room, rival_room = best.trial.workspace_bytes, rival.trial.workspace_bytes
    device_us, rival_device_us = best.outcome.device_us, rival.outcome.device_us
    if device_us and rival_device_us and device_us < rival_device_us:
        yield f"It is faster on the device: {_against(device_us, rival_device_us)}."
    if 2 * error <= rival_error > 0:
        yield f"It has less error: {error:.1e} against {rival_error:.1e}."
    if 2 * room <= rival_room > 0:
        yield f"It needs less workspace: {format_size(room)} against {format_size(rival_room)}."


def _against(own_us: float, other_us: float) -> str:
    return f"{_time(own_us)} against {_time(other_us)}"


def _time(value_us: float) -> str:
    return duration(value_us).replace("us", "µs")
