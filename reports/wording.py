"""Words numbers and results as short text, the same in every report."""

from collections.abc import Sequence

from tuner.db.records import Finalist, Trial
from tuner.errors import Status
from tuner.kernels.core.limits import PEAK_FACTOR, Limits, format_size
from tuner.paths import without_folders
from tuner.results.layers import MethodResult


def digits(value: float | None) -> str:
    """Gives at least three significant digits and no exponent."""
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 99.95 else f"{value:.1f}" if value >= 9.995 else f"{value:.2f}"


def duration(time_us: float | None) -> str:
    if time_us is None:
        return "-"
    unit, scale = ("s", 1e6) if time_us >= 1e6 else ("ms", 1e3) if time_us >= 1e3 else ("us", 1.0)
    return f"{digits(time_us / scale)} {unit}"


def ratio(value: float | None) -> str:
    return "-" if value is None else f"{digits(value)}x"


def gain(default_us: float | None, tuned_us: float | None) -> str:
    return ratio(default_us / tuned_us if default_us and tuned_us else None)


def slowdown(value: float | None) -> str:
    return "-" if value is None else f"{value - 1:+.1%}" if value < 2 else ratio(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def large(number: int, *, exactly: bool = False) -> str:
    """Words a number as in `4.1 billion`. One that is wanted `exactly` is never rounded."""
    for word, scale in (("trillion", 10**12), ("billion", 10**9), ("million", 10**6)):
        if number >= scale:
            rounded = float(f"{number / scale:.3g}")
            if not exactly or round(rounded * scale) == number:
                return f"{rounded:,g} {word}"
    return f"{number:,}"


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def winograd_tile(trial: Trial) -> str:
    """Returns the tile of our Winograd, or else nothing. A user's `tile` is a parameter like any other."""
    ours = trial.method == "winograd" and trial.plan_hash
    return str(trial.params.get("tile", "")) if ours else ""


def method_text(finalist: Finalist) -> str:
    return f"{finalist.trial.method} {winograd_tile(finalist.trial)}".rstrip()


def cause(entry: MethodResult, limits: Limits) -> str:
    """Says why a method has no usable result, with any figure beside its limit."""
    if entry.trial is None or entry.outcome is None:
        return entry.status
    if entry.status == Status.INACCURATE:
        if not limits.admits(entry.trial.params):
            return "inaccurate, keeps values in half (needs --fast-math)"
        limit, error = limits.error_limit(entry.trial.problem.dtype), entry.outcome.error or 0.0
        if error <= limit and entry.outcome.peak_error:
            peak = entry.outcome.peak_error
            return f"inaccurate, one element off by {peak:.1e} (limit {PEAK_FACTOR * limit:g})"
        return f"inaccurate, error {error:.1e} (limit {limit:g})"
    if entry.status == Status.OVER_WORKSPACE and not limits.has_room(entry.trial.workspace_bytes):
        needed, room = format_size(entry.trial.workspace_bytes), format_size(limits.max_workspace or 0)
        return f"over-workspace, needs {needed} (limit {room})"
    return ", ".join(filter(None, [entry.status, brief(entry.outcome.message)]))


def brief(message: str) -> str:
    """Returns the start of a driver's message, without the folders of its paths."""
    first_line = without_folders(message.strip().partition("\n")[0])
    return first_line if len(first_line) <= 200 else first_line[:200].rsplit(" ", 1)[0] + " ..."
