"""How plans are checked and timed, on a device of this machine or of another."""

import math
import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple

from tuner.device.gpu_clock import GpuClock
from tuner.device.listing import Device
from tuner.device.measure import timing
from tuner.device.measure.answers import Answers
from tuner.device.measure.stopwatch import Burst, Stopwatch
from tuner.errors import Fault, Status
from tuner.kernels.core import watchdog
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.operands import Array
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.plan import Plan, Program
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.spaces import make_space
from tuner.kernels.problems.rivals import Rivals
from tuner.kernels.steps.model_plan import ModelPlan
from tuner.process.child import Deadline, Service

KEPT_PROBLEMS = 300
# For a process whose binaries are shipped, and whose current folder is a scratch one. PoCL writes its cache's
# path into each binary, and refuses a bare dot. In a user's program it compiles for each launch's shape.
SHIPPING_ENVIRONMENT = {"POCL_CACHE_DIR": "./", "POCL_WORK_GROUP_SPECIALIZATION": "1"}
_LEAST_ROUNDS, _MOST_ROUNDS, _SAMPLE_US = 3, 60, 10_000  # of whole models
_SELF_TEST = Layer(5, 7, 3, 4, (3, 3), padding=(1, 1, 1, 1), bias=True)


class KernelNeeds(NamedTuple):
    """Holds what the driver says of a kernel that it has built."""

    most_items: int
    private_bytes: int


class Sampled(NamedTuple):
    """Holds what a run of a model left in its first output."""

    values: Array  # at the offsets that were asked for
    unwritten: int  # elements


class Compiler(NamedTuple):
    """Says what a binary depends on beside the device's identity, and which folders it must not name."""

    text: str  # the device's version, the platform's name and a pointer's size, as in parts/programs.c
    private_folders: Sequence[str]


class ModelSamples(NamedTuple):
    """Holds one plan's times in each round: of a run by the clock, and of each step by its events."""

    clock_us: list[float]
    steps_us: list[dict[str, float]]  # by the step's number


class Measurer(Stopwatch, Service):
    """The public methods are the calls that a `DeviceProcesses` makes."""

    @abstractmethod
    def devices(self) -> list[Device]: ...

    @abstractmethod
    def open(self, device: Device) -> None: ...

    @abstractmethod
    def build(self, program: Program) -> None:
        """Leaves the binary in the program cache, for the process that measures."""

    @abstractmethod
    def _load(self, answers: Answers, plans: Sequence[Plan]) -> AbstractContextManager[None]:
        """Puts the operands and the plans on the device. Plans share workspace, so that many fit."""

    @abstractmethod
    def _poison(self) -> None:
        """Spoils the first plan's output and workspace, and waits for that."""

    @abstractmethod
    def _errors(self) -> tuple[float, float]:
        """Returns the errors of the first plan's last run, as `Answers.errors` gives them."""

    def _kernel_needs(self) -> list[KernelNeeds]:
        """Returns the needs of each launch of the first plan's run."""
        return []

    def sample_model(self, plan: ModelPlan, patterns: Sequence[Array], offsets: Array) -> Sampled:
        """Runs it twice, so that state left by the first run counts. Each input is its pattern, repeated."""
        raise NotImplementedError("another library's kernels run no whole model")

    def compiler(self) -> Compiler:
        raise NotImplementedError("another library's kernels go into no bundle")

    def binary(self, program: Program, rehearsals: Sequence[Plan]) -> bytes:
        """Each rehearsal is one launch, which runs on zeros first. Without any, the cache may answer."""
        raise NotImplementedError("another library's kernels go into no bundle")

    def try_joined(self, plan: ModelPlan, patterns: Sequence[Array]) -> float:
        """Returns a run's time with its launches joined over that with them apart, if the outputs agree."""
        raise NotImplementedError("launches are joined only on this machine's devices")

    def ping(self) -> None:
        """Does nothing, so it fails only if the device cannot be opened."""

    def self_test(self) -> GpuClock | None:
        target = self._target
        plan = make_plan(_SELF_TEST, "direct", make_space(_SELF_TEST, "direct", target).default or {}, target)
        outcome = self.verify(Answers.compute(_SELF_TEST, 0, whole=True), plan, Limits())
        if outcome.status is not Status.OK:
            raise Fault(Status.WRONG, f"a small convolution came out with an error of {outcome.error:.1e}")
        return self._gpu_clock()

    def screen(self, answers: Answers, plan: Plan, limits: Limits, best_us: float) -> Outcome:
        """Checks one run, and times the plan for as long as it may yet beat `best_us`."""
        with self._load(answers, [self._paced(answers, plan, best_us)]):
            if refusal := self._refusal(best_us):
                return refusal
            # A user's kernel that writes into its input shows on a second run. Else the next trial is blamed.
            # And a driver may still compile during the first run, which would pass for a slow kernel.
            for _ in range(1 + (plan.run[0].program.is_users or self._target.untried)):
                self._poison()
                (first_us,) = self._clock_us([Burst(0, 1)])
            outcome = _judge(answers, *self._errors(), limits)
            return self._time_trial(outcome, first_us, best_us) if outcome.ran else outcome

    def verify(self, answers: Answers, plan: Plan, limits: Limits) -> Outcome:
        """Checks a second run, so that state left by the first counts too."""
        with self._load(answers, [self._paced(answers, plan)]):
            for _ in range(2):
                self._poison()
                self._time([Burst(0, 1)])
            return _judge(answers, *self._errors(), limits)

    def time_in_turn(self, answers: Answers, plans: Sequence[Plan], allowed_s: float) -> list[Outcome]:
        """Takes three rounds of samples, and more as needed until `allowed_s` have passed."""
        with self._load(answers, [self._paced(answers, plan) for plan in plans]):
            return self._time_finalists(Outcome(status=Status.OK), allowed_s)

    def time_models(self, rivals: Rivals, allowed_s: float, by_step: bool) -> list[ModelSamples]:
        """Times whole models in turn, for a few rounds at least. Loading them counts towards `allowed_s`.

        With `by_step`, each sample follows a run whose steps are timed, which also warms the cache.
        """
        ends, answers = time.monotonic() + allowed_s, Answers(rivals, 0, whole=False)
        found = [ModelSamples([], []) for _ in rivals.plans]
        with self._load(answers, rivals.plans):
            run_us = min(self._clock_us([Burst(at, 1) for at in range(len(found))] * (1 + by_step)))
            runs = timing.runs_per_sample(run_us, len(rivals.plans[0].run), _SAMPLE_US)
            self._warm_up(0, run_us)
            for turn in range(_MOST_ROUNDS):
                if turn >= _LEAST_ROUNDS and time.monotonic() > ends:
                    break
                for at in range(len(found))[:: 1 if turn % 2 else -1]:
                    if by_step:
                        found[at].steps_us.append(steps_us := defaultdict[str, float](float))
                        for step, time_us in self._profile(at):
                            steps_us[step] += time_us
                    found[at].clock_us.extend(self._clock_us([Burst(at, runs)]))
        self._release(answers)
        return found

    def _release(self, answers: Answers) -> None:
        """Frees the operands that `_load` has kept."""

    def _paced(self, answers: Answers, plan: Plan, best_us: float = math.inf) -> Plan:
        """Cuts the plan into launches that a watchdog allows, by the speed of a sample of its work-groups."""
        if not watchdog.may_take_long(plan, self._target):
            return plan
        with self._load(answers, [watchdog.speed_sample(plan)]):
            if self._refusal(best_us):
                return plan
            sample_us = min(self._clock_us([Burst(0, 1)] * 2))
        return watchdog.at_speed(plan, watchdog.SAMPLE_SHARE * sample_us, self._target)

    def _refusal(self, best_us: float) -> Outcome | None:
        """Says why the loaded plan is not worth a run. One that spills is run while nothing else has been.

        Only mobile GPUs are asked. NVIDIA's driver allows more work-items than it says, and CPU runtimes
        count a work-item's stack as private memory.
        """
        plan = self._plans[0]
        for launch, needs in zip(plan.run, self._kernel_needs() if self._target.mobile else (), strict=False):
            if (items := math.prod(launch.sizes[1])) > needs.most_items:
                message = f"{launch.kernel} has {items} work-items; its registers allow {needs.most_items}"
                return Outcome(status=Status.LAUNCH_REFUSED, message=message)
            if needs.private_bytes and best_us < math.inf and not launch.program.is_users:
                message = f"{launch.kernel} keeps {needs.private_bytes} bytes of each work-item in memory"
                return Outcome(status=Status.SPILLS, message=message)
        return None


def _judge(answers: Answers, error: float, peak_error: float, limits: Limits) -> Outcome:
    """Rounding explains an error that is spread out and within five fast-math limits. Any other is wrong."""
    assert not isinstance(answers.problem, Rivals)
    dtype = answers.problem.dtype
    outcome = Outcome(status=Status.OK, error=error, peak_error=peak_error)
    if limits.accurate(dtype, error, peak_error):
        return outcome
    plausible = Limits(fast_math=True).accurate(dtype, error / 5, peak_error / 5)
    plausible &= peak_error <= 20 * error
    message = f"error {error:.1e}, worst element {peak_error:.1e}; the limit is {limits.error_limit(dtype):g}"
    if math.isinf(error):
        message = "some output is unwritten, infinite or NaN"
    return replace(outcome, status=Status.INACCURATE if plausible else Status.WRONG, message=message)


START_DEADLINE = Deadline(120.0)
SAME_BOOT_S = 10.0  # two readings of when a machine started can be so far apart
