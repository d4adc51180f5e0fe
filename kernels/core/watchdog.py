"""Keeps launches short.

The drivers of Mali and Adreno reset a GPU whose launch takes 500 ms. Windows resets any GPU that spends two
seconds on a batch of launches, and a batch ends at a flush.
"""

import math
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from tuner.kernels.core.plan import Launch, Plan
from tuner.kernels.core.target import Target

LONGEST_US = 100_000
SAMPLE_SHARE = 32  # one work-group in so many shows the speed
_SLOWEST_PER_US = 1000  # operations, in a poor configuration on a slow GPU


def is_watched(target: Target) -> bool:
    """Says whether launches must be cut to their measured speed, and the queue flushed often."""
    return target.mobile or (target.kind == "gpu" and sys.platform == "win32")


def in_short_launches(plan: Plan, target: Target) -> Plan:
    """While nothing is measured. A launch then takes a default configuration about a tenth of a second."""
    if target.kind == "cpu":
        return plan
    most = (5 * 10**8 if target.mobile else 2 * 10**9) * target.compute_units

    def short(launches: Iterable[Launch]) -> tuple[Launch, ...]:
        return tuple(
            part for one in launches for part in one.split(one.groups * most // max(one.operations, 1))
        )

    return replace(plan, prepare=short(plan.prepare), run=short(plan.run))


def may_take_long(plan: Plan, target: Target) -> bool:
    """Says whether to cut the plan to its measured speed. A user's kernel may not allow an offset."""
    large = plan.operations > _SLOWEST_PER_US * LONGEST_US
    return (
        is_watched(target)
        and target.runs_ours
        and large
        and not any(program.is_users for program in plan.programs)
    )


def speed_sample(plan: Plan) -> Plan:
    """Keeps a small share of each launch, which is safe at any speed. Its output is of no use."""
    return replace(plan, run=tuple(next(one.split(one.groups // SAMPLE_SHARE)) for one in plan.run))


def at_speed(plan: Plan, run_us: float | None, target: Target) -> Plan:
    """Cuts it so that no launch passes `LONGEST_US`, even if one kernel took all of a run's time."""
    if not run_us or run_us <= LONGEST_US or not may_take_long(plan, target):
        return plan
    groups: Counter[str] = Counter()
    for launch in plan.run:
        groups[launch.kernel] += launch.groups
    parts = (one.split(math.floor(groups[one.kernel] * LONGEST_US / run_us)) for one in plan.run)
    return replace(plan, run=tuple(part for own in parts for part in own))
