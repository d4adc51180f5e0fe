"""A model's plan runs in a child process before it runs anywhere else, since a driver may get it wrong.

Each step runs alone and is compared with the interpreter. One that crashes, hangs or is wrong gives way to a
plainer form. Then the whole plan runs. Every verdict is kept in the program cache, by device and driver.
"""

import bisect
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from tuner.compiler.graph.builder import Graph
from tuner.compiler.lowering import LoweredStep, lowered
from tuner.compiler.packing import Packings
from tuner.compiler.planning import plan_alone, plan_model
from tuner.compiler.precision import widened
from tuner.device.cache import ProgramCache
from tuner.device.children.child import AnyChild, LocalChild, new_child
from tuner.device.children.prebuild import prebuild
from tuner.device.folders import full_folder
from tuner.device.joining import joined_launches
from tuner.device.listing import Device, remedy
from tuner.device.measure.measurer import START_DEADLINE, Measurer, Sampled
from tuner.errors import DeviceError, Fault, Status
from tuner.kernels.core.operands import Array
from tuner.kernels.core.plan import Program
from tuner.kernels.problems.operands import patterns
from tuner.kernels.steps.model_plan import ModelPlan
from tuner.kernels.steps.step import Step
from tuner.model.step_check import StepCheck
from tuner.process.child import Child, Deadline
from tuner.table.table import Table

_PATIENCE_S = 60.0  # for each build, and for a run beside the time that its operations may take
_SLOWEST_PER_S = 1e8  # operations
_WORTH_JOINING = 1.1  # of the time of separate launches. On a busy device, both seem to take as long.


def checked_plan(
    graph: Graph,
    steps: Sequence[Step],
    table: Table,
    device: Device,
    packings: Packings | None = None,
    *,
    join: bool = True,
) -> ModelPlan:
    """`table` is for that device, which is opened only if a verdict is missing.

    `packings` are those of the model's other sizes. To `join` its launches can take the driver some seconds.
    """
    fallbacks: dict[str, str] = {}
    with _Checker(table, device) as checker:
        while True:
            own = lowered(steps, table, packings)
            plan = plan_model(graph, own, table.target)
            if not (failures := checker.failures(plan, own)):
                plan = checker.joined_if_faster(plan) if join else plan
                return replace(plan, fallbacks=tuple(fallbacks.values()))
            for number, cause in failures.items():
                step = own[number].step
                what = f"{step.name} ({own[number].work})"
                if not step.source.plainer(step):
                    raise DeviceError(
                        f"{table.target.name} cannot run the step {what} in any form: {cause}. "
                        + remedy(table.target, cause, device.remote)
                    )
                fallbacks.setdefault(step.name, f"{what} runs in a plainer form, after {cause}")
            forms = (
                one.step.source.plainer(one.step) if number in failures else one.parts
                for number, one in enumerate(own)
            )
            steps = widened([step for form in forms for step in form])


class _Checker:
    """Its child process starts when it is first needed, and again after a fault."""

    def __init__(self, table: Table, device: Device) -> None:
        self._limits, self._cache, self._device = table.limits, ProgramCache(table.target), device
        self._child: AnyChild | Child[Measurer] | None = None
        self._unbuilt: list[Program] = []
        self._verdicts: dict[Program, str] = {}  # in case the cache cannot be written

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def failures(self, plan: ModelPlan, steps: Sequence[LoweredStep]) -> dict[int, str]:
        """Returns the cause, by the number of each step that fails."""
        if self._cache.get(self._key("whole", plan)) == b"":
            return {}
        alone = list(map(plan_alone, steps))
        untried = (one for one in alone if self._key("step", one) not in self._cache)
        self._unbuilt = [program for one in untried for program in one.plan.programs]
        causes = (
            self._verdict("step", one, partial(self._compare, step.step))
            for step, one in zip(steps, alone, strict=True)
        )
        if failures := {number: cause for number, cause in enumerate(causes) if cause}:
            return failures

        def until(last: int) -> str:
            return self._verdict("whole", replace(plan, steps=plan.steps[: last + 1]), self._run)

        if not (cause := until(len(steps) - 1)):
            return {}
        return {bisect.bisect(range(len(steps) - 1), False, key=lambda last: bool(until(last))): cause}

    def joined_if_faster(self, plan: ModelPlan) -> ModelPlan:
        """Joined, the launches must give the same outputs."""
        if not (launches := joined_launches(plan.plan, self._device)):
            return plan
        tried = replace(plan, joined=launches)
        if cause := self._verdict("joined", tried, self._try_joined):
            logging.getLogger("tuner").info("its launches stay apart: %s", cause)
            return plan
        return tried

    def _try_joined(self, plan: ModelPlan) -> None:
        assert plan.joined
        prebuild(self._device, plan.joined.programs)
        deadline, inputs = Deadline(2 * _PATIENCE_S), patterns(list(plan.inputs.values()))
        if (share := self._opened().call(deadline, Measurer.try_joined, plan, inputs)) > _WORTH_JOINING:
            raise Fault(Status.NOT_APPLICABLE, f"joined, a run takes {share:.2f} times as long")

    def _key(self, kind: str, plan: ModelPlan) -> Program:
        return Program(f"{kind} {plan.plan.digest}", repr(self._limits))

    def _verdict(self, kind: str, plan: ModelPlan, attempt: Callable[[ModelPlan], None]) -> str:
        """Returns why the attempt fails, or nothing."""
        key = self._key(kind, plan)
        if (stored := self._cache.get(key)) is not None:
            return stored.decode()
        if key not in self._verdicts:
            try:
                attempt(plan)
                self._verdicts[key] = ""
            except Fault as fault:
                self._close()  # the kernel may have damaged the child's memory
                self._blame_the_machine(fault)
                self._verdicts[key] = str(fault)
            self._cache.put(key, self._verdicts[key].encode())
        return self._verdicts[key]

    def _blame_the_machine(self, fault: Fault) -> None:
        """A lack of memory or of room says nothing of the step, and must not be remembered against it."""
        if fault.status is Status.OUT_OF_MEMORY:
            raise DeviceError(f"{self._device.target.name} cannot run the model: {fault}") from None
        if not self._device.remote and (full := full_folder(self._device.target)):
            raise DeviceError(full) from None

    def _compare(self, step: Step, alone: ModelPlan) -> None:
        check = StepCheck(step, list(alone.inputs.values()))
        check.judge(self._sample(alone, check.patterns, check.offsets), self._limits)

    def _run(self, plan: ModelPlan) -> None:
        self._sample(plan, patterns(list(plan.inputs.values())), np.zeros(0, int))

    def _sample(self, plan: ModelPlan, inputs: Sequence[Array], offsets: Array) -> Sampled:
        prebuild(self._device, self._unbuilt)
        self._unbuilt = []
        deadline = Deadline(_PATIENCE_S + len(plan.steps) + plan.plan.operations / _SLOWEST_PER_S)
        child = self._opened()
        for program in plan.plan.programs if len(plan.steps) == 1 else ():
            child.call(Deadline(2 * _PATIENCE_S, Status.BUILD_TIMEOUT), Measurer.build, program)
        return child.call(deadline, Measurer.sample_model, plan, inputs, offsets)

    def _opened(self) -> "AnyChild | Child[Measurer]":
        if not self._child:
            # A sweep's settings would make a local child's driver compile other code than ours does.
            remote = self._device.remote
            self._child = new_child(remote) if remote else Child[Measurer](LocalChild.service)
            try:
                self._child.call(START_DEADLINE, Measurer.open, self._device)
            except Fault as fault:
                raise DeviceError(
                    f"a child process cannot open {self._device.target.name}: {fault}"
                ) from None
        return self._child

    def _close(self) -> None:
        if self._child:
            self._child.close()
        self._child = None
