"""A 1x1 convolution that shares its launch with the step before it, whose output only it reads."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tuner.kernels.core.limits import Limits
from tuner.kernels.core.operands import Array
from tuner.kernels.core.plan import Launch, Plan
from tuner.kernels.core.source import C_TYPES
from tuner.kernels.core.space import Space
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ELEMENTS, aligned_width
from tuner.kernels.steps.code import Code
from tuner.kernels.steps.convolution import Conv
from tuner.kernels.steps.estimates import Estimate, Read
from tuner.kernels.steps.formula import Formula
from tuner.kernels.steps.pair.blocking import PairBlocking, PairSizes, pair_space
from tuner.kernels.steps.positions import Positions, widest
from tuner.kernels.steps.reduction.launch import vector_width
from tuner.kernels.steps.spec import SpecReader, SpecWriter
from tuner.kernels.steps.step import Configuration, Launches, Lowering, Source, Step, StepReader
from tuner.kernels.steps.view import Storage


class Pair(Source):
    """The step `first` is a formula, a sum, or a convolution that is computed as a plain sum."""

    kind = "pair"

    def __init__(self, first: Step, conv: Conv) -> None:
        source = first.source.as_reduction() if isinstance(first.source, Conv) else first.source
        self._first, self.before, self.conv = first, replace(first, source=source), conv
        self.result, self.layer, self.terms = conv.result, conv.layer, source.terms

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return self.before.formulas

    @property
    def given(self) -> dict[str, Array]:
        weights = self.conv.weights[:, :, 0, 0].T
        return {"weights": np.ascontiguousarray(weights, ELEMENTS[self.conv.layer.dtype])}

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

    def space(self, step: Step, target: Target) -> Space:
        return pair_space(self.sizes(step), target)

    def launches(self, step: Step, lowering: Lowering, chosen: Configuration) -> Launches:
        sizes, code, conv = self.sizes(step), Code(lowering.elements, step.formulas), self.conv
        blocking = PairBlocking.of(sizes, chosen.params)
        if self.terms:
            code.function("term", self.terms.formula, Positions(sizes.first_width, self.terms.axes))
        code.function(
            "finish_first", self.before.formula, Positions(sizes.first_width), *self.before.source.results
        )
        code.function("finish", step.formula, Positions(sizes.width), conv.result)
        code.store("store", step.out, Positions(sizes.width), guard_nan=conv.gaps)
        defines = {name.upper(): value for name, value in (sizes._asdict() | blocking._asdict()).items()}
        defines["OUT_TYPE"] = C_TYPES[lowering.elements[step.out.storage]]
        defines["RHS_TYPE"] = C_TYPES[ELEMENTS[conv.layer.dtype]]
        program, args = code.program(lowering.target, defines, "steps/pair/pair.cl"), ("output", "weights")
        launch = Launch(
            "pair", program, "model_pair", (*args, *code.arguments), blocking.groups(sizes), blocking.items
        )
        return Launches.of(Plan(run=(launch,)), step, code, **self.given)

    def operations(self, step: Step) -> int:
        return self._first.source.operations(self._first) + self.conv.layer.operations

    def spec(self, writer: SpecWriter) -> dict[str, Any]:
        return {"first": self._first.spec(writer), **self.conv.spec(writer)}

    @classmethod
    def from_spec(cls, data: Mapping[str, Any], reader: SpecReader, step: StepReader) -> Source:
        return cls(step(data["first"]), Conv.from_spec(data, reader, step))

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

    def family(self, step: Step) -> str:
        return "pairs in one launch"

    def printed(self, name: Callable[[Storage], str]) -> list[str]:
        return self.before.printed(name) + self.conv.printed(name)

    def plainer(self, step: Step) -> list[Step]:
        return [self._first, replace(step, source=self.conv, unpaired=True)]
