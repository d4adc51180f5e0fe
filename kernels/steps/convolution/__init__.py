"""A convolution with constant weights, which runs by the method that a table chooses for its layer."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from tuner.kernels.core.epilogue import Epilogue
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.operands import Array
from tuner.kernels.core.plan import Plan
from tuner.kernels.core.source import HEADER_WORDS
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import ELEMENTS, ChannelSlice, aligned_width
from tuner.kernels.core.watchdog import at_speed
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.registry import METHODS
from tuner.kernels.steps.convolution.epilogue import CONSTANTS, FormulaEpilogue
from tuner.kernels.steps.convolution.own import PLAIN, after_copy, then_formula
from tuner.kernels.steps.convolution.weights import rounded_weights
from tuner.kernels.steps.estimates import FLOAT, Estimate, Read
from tuner.kernels.steps.formula import Apply, Formula, Term, Whole
from tuner.kernels.steps.reduction import Reduction, unfused
from tuner.kernels.steps.spec import SpecReader, SpecWriter
from tuner.kernels.steps.step import Configuration, Launches, Lowering, Source, Step, StepReader, Terms
from tuner.kernels.steps.view import Index, Storage, View
from tuner.kernels.weights.pack import packing_in_every_run

DIRECT_RETRY = 2  # at which a bare convolution gives up the table's choice for the direct method
UNTRANSFORMED = ("implicit-gemm", "direct", "gemm")  # the methods that only reorder their weights
_AT_ONCE = 1 << 22  # weights that are held in float64


@dataclass(frozen=True, eq=False)
class Conv(Source):
    """`input` and `result` are dense and NHWC. The bias is left to the step's formula.

    With an `input_slice`, the input has more channels than the layer reads.
    With `gaps`, some weights are zeros that stand for no tap at all, so no NaN may pass through them.
    An 8-bit layer takes `zero_points` off its input and its weights, and its result is int32. A layer of
    floats may have int8 weights too, which then stay so on the device.
    """

    kind = "convolution"
    layer: Layer = field()
    input: Storage = field()
    weights: Array
    result: Storage = field()
    gaps: bool = False
    zero_points: tuple[int, int] = (0, 0)
    input_slice: ChannelSlice | None = None

    @property
    def input_view(self) -> View:
        """Returns what it reads, in the shape of its layer's input."""
        *pixels, channels = self.layer.input_shape
        first, total = self.input_slice or (0, channels)
        return View(self.input, Index.dense((*pixels, total))).walked(3, first, (channels, 1))

    def reading(self, view: View) -> "Conv | None":
        """Returns it with this input instead, if that is a slice of channels whose vectors are aligned."""
        channels, first = self.layer.in_channels, view.index.offset
        total, rest = divmod(view.storage.size * channels, view.size)
        if rest or first + channels > total or math.gcd(first, total) % aligned_width(channels):
            return None
        moved = replace(self, input=view.storage, input_slice=ChannelSlice(first, total))
        alike = view.storage.values is None and view.storage.element == self.input.element
        return moved if alike and total > channels and moved.input_view == view else None

    @property
    def has_bytes(self) -> bool:
        return self.weights.dtype == np.int8

    @property
    def methods(self) -> tuple[str, ...]:
        return UNTRANSFORMED if self.has_bytes else ()

    @cached_property
    def formulas(self) -> tuple[Formula, ...]:
        """The zero points are constants, so that one program serves whatever they are."""
        points = np.array(self.zero_points[: 1 + bool(self.zero_points[1])], np.int32)
        return (Formula.of(View.constant(points)),) if self.layer.quantised else ()

    @property
    def given(self) -> dict[str, Array]:
        channels = self.layer.out_channels
        if self.has_bytes:  # as `Operands.epilogue` has them, with no bias and no scales
            header = np.pad(np.array(self.zero_points, np.int32), (0, HEADER_WORDS - 2 + 3 * channels))
            return {"weights": np.ascontiguousarray(self.weights), PLAIN: header}
        weights = rounded_weights(self.weights, ELEMENTS[self.layer.dtype])
        return {"weights": weights, PLAIN: np.zeros((2, channels), np.float32)}

    def launches(self, step: Step, lowering: Lowering, chosen: Configuration) -> Launches:
        """A step of floats that is tried again only stores the sums, with the layer's own plan."""
        given = self.given
        if self.has_bytes or (chosen.method in METHODS and not step.retries):
            own = self._fused(step, lowering, chosen, given)
        else:
            plan = replace(self, input_slice=None)._plan(chosen, lowering.target)
            plan = after_copy(self.input_view, plan, lowering) if self.input_slice else plan
            if step.retries:
                constants = {"epilogue": given.pop(PLAIN)}
                own = Launches(plan, {"output": step.out.storage}, given | constants)
            else:
                own = then_formula(step, plan, self.result, lowering, guard_nan=self.gaps)
                own = own._replace(values={**own.values, **given})
        return own._replace(tensors={"input": self.input, **own.tensors})

    def _fused(
        self, step: Step, lowering: Lowering, chosen: Configuration, given: dict[str, Array]
    ) -> Launches:
        points = self.formulas[0].views[0].storage if self.layer.quantised else None
        epilogue = FormulaEpilogue(step, self.layer, lowering, points, guard_nan=self.gaps)
        plan = self._plan(chosen, lowering.target, epilogue)
        own = plan.buffer("epilogue")
        if not self.has_bytes:
            del given[PLAIN]
        plan = plan.with_buffers(
            {"epilogue": replace(own, name=PLAIN) if PLAIN in given else own, CONSTANTS: own}
        )
        if self.has_bytes and "float" in plan.buffer("packed").element:
            plan = packing_in_every_run(plan)
        return Launches.of(plan, step, epilogue.code, **given)

    def _plan(self, chosen: Configuration, target: Target, epilogue: Epilogue | None = None) -> Plan:
        self.require_method(chosen.method)
        centred = self.has_bytes and not self.zero_points[1]
        plan = make_plan(
            self.layer,
            chosen.method,
            chosen.params,
            target,
            input_slice=self.input_slice,
            epilogue=epilogue,
            centred=centred,
        )
        return at_speed(plan, chosen.time_us, target)

    def operations(self, step: Step) -> int:
        return self.layer.operations

    def spec(self, writer: SpecWriter) -> dict[str, Any]:
        tensors = {"input": writer.tensor(self.input), "result": writer.tensor(self.result)}
        of_bytes = {"zero_points": self.zero_points} if self.has_bytes else {}
        sliced = {"input_slice": self.input_slice} if self.input_slice else {}
        return {"layer": self.layer.to_columns(), **tensors, "gaps": self.gaps, **of_bytes, **sliced}

    @classmethod
    def from_spec(cls, data: Mapping[str, Any], reader: SpecReader, step: StepReader) -> "Conv":
        layer = Layer.from_columns(data["layer"])
        input, result = reader.tensor(data["input"]), reader.tensor(data["result"])
        first, second = map(int, data.get("zero_points", (0, 0)))
        weights = reader.weights(layer, second if "zero_points" in data else None)
        sliced = ChannelSlice(*map(int, data["input_slice"])) if "input_slice" in data else None
        return cls(layer, input, weights, result, bool(data["gaps"]), (first, second), sliced)

    def estimate(self, at: Array, read: Read, limits: Limits) -> Mapping[Storage, Estimate]:
        layer, channel = self.layer, at % self.layer.out_channels
        pixels, pixel = np.unique(at // layer.out_channels, return_inverse=True)
        image, y, x = (one[:, None, None, None] for one in np.unravel_index(pixels, layer.output_shape[:3]))
        inputs, down, across = np.ogrid[: layer.in_channels, : layer.kernel[0], : layer.kernel[1]]
        y = y * layer.stride[0] + down * layer.dilation[0] - layer.padding[0]
        x = x * layer.stride[1] + across * layer.dilation[1] - layer.padding[2]
        inside = (y >= 0) & (y < layer.height) & (x >= 0) & (x < layer.width)
        first, total = self.input_slice or (0, layer.in_channels)
        places = ((image * layer.height + y) * layer.width + x) * inside * total + first + inputs
        values = read(self.input, places).astype(float) - self.zero_points[0]
        windows = np.where(inside, values, 0).reshape(len(pixels), layer.groups, -1).transpose(1, 2, 0)
        filters = self.weights.reshape(layer.groups, layer.group_out_channels, -1)
        sums, norms = [], []
        for block in np.array_split(filters, 1 + filters.size // _AT_ONCE, axis=1):
            sums.append((block.astype(float) - self.zero_points[1]) @ windows)
            norms.append(np.linalg.norm(block.astype(float), axis=2))
        results = np.concatenate(sums, axis=1).reshape(layer.out_channels, -1)[channel, pixel]
        if layer.quantised:
            return {self.result: Estimate(results.astype(np.int64).astype(np.int32), np.zeros(()))}
        typical = np.concatenate(norms, axis=1).ravel()[channel] * np.sqrt(np.mean(values**2))
        sizes = np.hypot(typical, results)
        limit = max(one.error_limit(layer.dtype) for one in (limits, Limits()))
        errors = np.where(sizes < FLOAT.max / 16, limit * sizes + FLOAT.tiny, np.nan)
        return {self.result: Estimate(results, errors)}

    def sampling(self) -> tuple[int, int]:
        return self.layer.out_channels, math.prod(self.layer.kernel) * self.layer.in_channels

    def description(self, step: Step) -> str:
        return self.layer.describe().removesuffix(f" {self.layer.dtype} nhwc bias")

    def family(self, step: Step) -> str:
        if self.layer.group_in_channels == 1 and self.layer.groups > 1:
            return "depthwise convolutions"
        return "1x1 convolutions and products" if self.layer.kernel == (1, 1) else "larger convolutions"

    def printed(self, name: Callable[[Storage], str]) -> list[str]:
        layer = self.layer.describe().removesuffix(" nhwc bias") + " with gaps" * self.gaps
        layer += ", with 8-bit weights" * (self.has_bytes and not self.layer.quantised)
        layer += ", whose weights have a zero point" * bool(self.zero_points[1])
        return [f"{name(self.result)} = convolution of {self.input_view.printed(name)}, {layer}"]

    def plainer(self, step: Step) -> list[Step]:
        """The formula leaves first. The bare layer is then tried as chosen, directly, and as a plain sum."""
        if not step.retries:
            return unfused(step, self.as_reduction() if self.gaps else self)  # a bare layer has no guard
        if step.retries < DIRECT_RETRY:
            return [replace(step, retries=DIRECT_RETRY)]
        return [replace(step, source=self.as_reduction())]

    def in_float32(self, input: Storage | None = None) -> "Conv":
        return replace(self, layer=replace(self.layer, dtype="f32"), input=input or self.input)

    def without_gaps(self, step: Step) -> list[Step]:
        return [replace(step, source=self.as_reduction()) if self.gaps else step]

    def as_reduction(self) -> Reduction:
        """Returns the same sums, for the plain kernel. A weight of zero hides a NaN if the layer has gaps."""
        layer = self.layer
        groups, depth = layer.groups, layer.group_in_channels
        x = self.input_view.walked(3, 0, (groups, depth), (1, 0), (depth, 1))
        x = x.padded([(0, 0), layer.padding[:2], layer.padding[2:]], self.zero_points[0])
        for axis, size in ((1, layer.out_width), (0, layer.out_height)):
            x = x.walked(1 + axis, 0, (size, layer.stride[axis]), (layer.kernel[axis], layer.dilation[axis]))
        shape = (*layer.output_shape[:3], groups, layer.group_out_channels, *layer.kernel, depth)
        terms, factors = list[Term](), list[int]()
        views = x.transpose((0, 1, 3, 5, 6, 2, 4, 7)), self._filter_view()
        for view, zero in zip(views, self.zero_points, strict=True):
            terms.append(view.broadcast(shape))
            if view.type == "int8":
                terms.append(Apply(f"to_{self.result.type}", (len(terms) - 1,)))
            if zero:
                terms += [Whole(zero, "int32"), Apply("sub", (len(terms) - 1, len(terms)))]
            factors.append(len(terms) - 1)
        formula = Formula(shape, (*terms, Apply("weigh" if self.gaps else "mul", tuple(factors))))
        return Reduction(Terms("add", formula, 3), self.result)

    def _filter_view(self) -> View:
        """Returns the weights by group, output channel, row, column and input channel."""
        layer = self.layer
        filters = self.weights.reshape(layer.groups, -1, layer.group_in_channels, *layer.kernel)
        return View.constant(filters.transpose(0, 1, 3, 4, 2), (2, 3, 4, 0, 1))
