"""What a sweep hands to the store and gets back from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from uuid import uuid4

from tuner.errors import Status
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.problem import Problem
from tuner.kernels.core.space import Params
from tuner.kernels.core.target import Target


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One configuration, screened on a sample of its output.

    A method that refuses the problem altogether has one trial with empty `params` and no `plan_hash`.
    """

    problem: Problem
    method: str
    params: Params
    outcome: Outcome
    plan_hash: str = ""
    code_hash: str = ""  # of the kernel code; while it is unchanged, no plan needs comparing
    workspace_bytes: int = 0
    operations: int = 0  # the plan's own count
    is_default: bool = False
    cropped: bool = False  # timed on a crop of the problem and scaled up
    host: str = ""
    unit: str = ""  # a PCI address, or a set of CPU cores
    origin: str = ""  # the database that it was first stored in, if it was merged from another
    uuid: str = field(default_factory=lambda: str(uuid4()))

    def status(self, limits: Limits) -> Status:
        """Judges the trial's screening under these limits."""
        return limits.judge(self.problem.dtype, self.outcome, self.workspace_bytes, self.params)


@dataclass(frozen=True)
class Finalist:
    """A trial checked on every element with fresh inputs, and timed in turn with its problem's others."""

    trial: Trial
    outcome: Outcome
    host: str = ""  # where the round was held, which may be another device than the one that screened it
    unit: str = ""


@dataclass(frozen=True)
class Past:
    """Holds what a sweep goes on from, for one device and problem. Only `stale` holds anything stale."""

    trials: Mapping[str, list[Trial]]  # by method, oldest first
    finalists: list[Finalist]
    failures: Mapping[str, list[Outcome]]  # by UUID, of the trials that failed when they were last finalists
    stale: list[Finalist]  # of the round that counts now, from other kernels or another driver


class ImportedTime(NamedTuple):
    target: Target
    layer: Layer
    method: str
    time_us: float
    params: Params
