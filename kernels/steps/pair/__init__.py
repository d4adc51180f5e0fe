"""A 1x1 convolution that shares its launch with the step before it, whose output only it reads."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from tuner.kernels.core.limits import Limits
from tuner.kernels.core.operands import Array
from tuner.kernels.core.plan import Launch, Plan
from tuner.kernels.core.source import C_TYPES
from tuner.kernels.core.tensor import ELEMENTS, aligned_width
from tuner.kernels.steps.code import Code, widest
from tuner.kernels.steps.convolution import Conv
from tuner.kernels.steps.estimates import Estimate, Read
from tuner.kernels.steps.formula import Formula
from tuner.kernels.steps.pair.blocking import PairSizes, best_blocking
from tuner.kernels.steps.reduction.launch import Terms, vector_width
from tuner.kernels.steps.step import Launches, Lowering, Source, Step
from tuner.kernels.steps.view import Storage


class Pair(Source):
    """The step `before` is a formula alone, or else the sum of `terms`."""

    def __init__(self, before: Step, terms: Terms | None, conv: Conv) -> None:
        self.before, self.terms, self.conv = before, terms, conv
        self.result, self.layer = conv.result, conv.layer

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return self.before.formula, *self.before.source.formulas

    @property
    def reads(self) -> list[Storage]:
        return self.before.reads

    def sizes(self, step: Step) -> PairSizes:
        layer = self.conv.layer
        return PairSizes(
            self.conv.input.size // layer.in_channels,
            layer.in_channels,
            layer.out_channels,
            self.terms.taps if self.terms else 0,
            vector_width(self.before, self.terms, aligned_width(4, layer.in_channels)),
            widest(aligned_width(4, layer.out_channels), [step.out, *step.formula.views]),
        )

    def launches(self, step: Step, lowering: Lowering) -> Launches:
        sizes, code, conv = self.sizes(step), Code(lowering.elements), self.conv
        blocking = best_blocking(sizes, lowering.target)
        assert blocking, "steps are paired only where they fit"
        if self.terms:
            code.function("term", self.terms.formula, sizes.first_width, tap_axes=self.terms.axes)
        code.function(
            "finish_first", self.before.formula, sizes.first_width, result=self.before.source.result
        )
        code.function("finish", step.formula, sizes.width, result=conv.result)
        code.store("store", step.out, sizes.width, guard_nan=conv.gaps)
        defines = {name.upper(): value for name, value in (sizes._asdict() | blocking._asdict()).items()}
        defines["OUT_TYPE"] = C_TYPES[lowering.elements[step.out.storage]]
        defines["RHS_TYPE"] = C_TYPES[ELEMENTS[conv.layer.dtype]]
        program, args = code.program(lowering.target, defines, "steps/pair/pair.cl"), ("output", "weights")
        launch = Launch(
            "pair", program, "model_pair", (*args, *code.arguments), blocking.groups(sizes), blocking.items
        )
        weights = np.ascontiguousarray(conv.weights[:, :, 0, 0].T, ELEMENTS[conv.layer.dtype])
        return Launches.of(Plan(run=(launch,)), step, code, weights=weights)

    def estimate(self, at: Array, read: Read, limits: Limits) -> Mapping[Storage, Estimate]:
        def computed(_: Storage, places: Array) -> Array:
            distinct, numbers = np.unique(places, return_inverse=True)
            return np.asarray(self.before.estimate(distinct, read, limits).values[numbers])

        return self.conv.estimate(at, computed, limits)

    def sampling(self) -> tuple[int, int]:
        positions, reads = self.conv.sampling()
        return positions, reads * (self.terms.taps if self.terms else 1)

    def description(self, step: Step) -> str:
        return f"{self.before.source.description(self.before)}, then {self.conv.description(step)}"

    def printed(self, name: Callable[[Storage], str]) -> list[str]:
        return self.before.printed(name) + self.conv.printed(name)

    def plainer(self, step: Step) -> list[Step]:
        return [self.before, replace(step, source=self.conv)]

    def in_float32(self, input: Storage | None) -> "Pair":
        return Pair(self.before, self.terms, self.conv.in_float32(None))

    def without_gaps(self, step: Step) -> list[Step]:
        return [self.before, *self.conv.without_gaps(step)] if self.conv.gaps else [step]
