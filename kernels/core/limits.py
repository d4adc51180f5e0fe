"""How much error and workspace a result may have, and whether it may give up range."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from tuner.errors import InputError, Status
from tuner.kernels.core.outcome import Outcome

_STRICT = {"f32": 5e-5, "f16": 2e-3}
_FAST_MATH = {"f32": 2e-3, "f16": 2e-2}
PEAK_FACTOR = 10  # one element may be off by this many times the limit, so one wrong border pixel fails
# These keep sums or transformed tiles in half. They overflow where the result itself would fit, which no
# error on ordinary values shows.
_NARROWING = ("half_math", "half_tiles")


@dataclass(frozen=True, kw_only=True)
class Limits:
    fast_math: bool = False
    max_error: float | None = None  # replaces the limit of both float types
    max_workspace: int | None = None  # bytes

    def __post_init__(self) -> None:
        if self.max_error is not None and not 0 <= self.max_error < 1:
            raise InputError(f"the error limit must be at least 0 and under 1, not {self.max_error}")
        if self.max_workspace is not None and self.max_workspace < 0:
            raise InputError(f"the workspace limit cannot be negative: {self.max_workspace}")

    def error_limit(self, dtype: str) -> float:
        """Quantised results are exact under every setting."""
        if dtype not in _STRICT:
            return 0.0
        if self.max_error is not None:
            return self.max_error
        return (_FAST_MATH if self.fast_math else _STRICT)[dtype]

    def accurate(self, dtype: str, error: float | None, peak_error: float | None) -> bool:
        limit = self.error_limit(dtype)
        return error is not None and error <= limit and (peak_error or 0.0) <= PEAK_FACTOR * limit

    @property
    def forbidden(self) -> tuple[str, ...]:
        """Lists the parameters that must be 0. A looser `max_error` asks for no less range."""
        return () if self.fast_math else _NARROWING

    def admits(self, params: Mapping[str, object]) -> bool:
        return not any(map(params.get, self.forbidden))

    def has_room(self, workspace_bytes: int) -> bool:
        return self.max_workspace is None or workspace_bytes <= self.max_workspace

    def judge(
        self, dtype: str, outcome: Outcome, workspace_bytes: int, params: Mapping[str, object]
    ) -> Status:
        """Gives a stored outcome its status under these limits, whatever it was measured under."""
        if outcome.status not in (Status.OK, Status.INACCURATE):
            return outcome.status
        if not self.accurate(dtype, outcome.error, outcome.peak_error) or not self.admits(params):
            return Status.INACCURATE
        return Status.OK if self.has_room(workspace_bytes) else Status.OVER_WORKSPACE


def limits_from(fast_math: bool, max_error: float | None, max_workspace: int | str | None) -> Limits:
    """`max_workspace` is in bytes, or text such as 256MB."""
    size = parse_size(max_workspace) if isinstance(max_workspace, str) else max_workspace
    return Limits(fast_math=fast_math, max_error=max_error, max_workspace=size)


def parse_size(text: str) -> int:
    """Bytes in `256MB`, `1.5 GiB` or `4096`. K, M and G are powers of 1024 however they are spelt."""
    match = re.fullmatch(r"\s*(\d{1,15}(?:\.\d+)?)\s*(?:([kmg])i?)?b?\s*", text.lower())
    if not match:
        raise InputError(f"{text!r} is not a size; write it like 256MB, 1.5GB or 0")
    return int(float(match[1]) * 1024 ** " kmg".index(match[2] or " "))


def format_size(size_bytes: int) -> str:
    power = min(max(size_bytes.bit_length() - 1, 0) // 10, 3)
    return f"{size_bytes / 1024**power:.4g} {('B', 'KB', 'MB', 'GB')[power]}"
