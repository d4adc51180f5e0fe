"""Several plans of one model, in the form in which a measurer times them in turn."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tuner.kernels.core.operands import Array
from tuner.kernels.core.plan import Buffer, Plan
from tuner.kernels.problems.operands import patterns, repeated
from tuner.kernels.steps.model_plan import ModelPlan


class Rivals:
    """The plans share equal weights, and each launch's stage is the number of its step."""

    def __init__(self, models: Sequence[ModelPlan]) -> None:
        inputs = list(models[0].inputs.values())
        self._inputs = dict(zip(inputs, patterns(inputs), strict=True))
        self._given: dict[Buffer, Array] = {}
        self.plans = [self._plan(model) for model in models]
        self.buffers = (*inputs, *models[0].outputs.values(), *self._given)

    def pieces(self, buffer: Buffer) -> Iterator[Array]:
        if buffer in self._inputs:
            return repeated(self._inputs[buffer], buffer)
        return iter([self._given[buffer]])

    def _plan(self, model: ModelPlan) -> Plan:
        buffers = {}
        for name, values in model.values.items():
            digest = hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()[:24]
            buffers[name] = Buffer(digest, "given", (values.nbytes,), "uint8")
            self._given[buffers[name]] = values
        run = (replace(one, stage=str(at)) for at, step in enumerate(model.steps) for one in step.plan.run)
        return replace(model.plan, run=tuple(run)).with_buffers(buffers)
