"""A convolution with constant weights, which runs by the method that a table chooses for its layer."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.operands import Array
from tuner.kernels.core.tensor import ELEMENTS
from tuner.kernels.core.watchdog import at_speed
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.registry import METHODS
from tuner.kernels.steps.convolution.epilogue import FormulaEpilogue
from tuner.kernels.steps.convolution.own import ZERO_BIAS, then_formula
from tuner.kernels.steps.convolution.weights import rounded_weights
from tuner.kernels.steps.estimates import FLOAT, Estimate, Read
from tuner.kernels.steps.formula import Apply, Formula
from tuner.kernels.steps.reduction import Reduction, unfused
from tuner.kernels.steps.spec import SpecReader, SpecWriter
from tuner.kernels.steps.step import Configuration, Launches, Lowering, Source, Step, StepReader, Terms
from tuner.kernels.steps.view import Index, Storage, View

DIRECT_RETRY = 2  # at which a bare convolution gives up the table's choice for the direct method
_AT_ONCE = 1 << 22  # weights that are held in float64


@dataclass(frozen=True, eq=False)
class Conv(Source):
    """`input` and `result` are dense and NHWC. The bias is left to the step's formula.

    With `gaps`, some weights are zeros that stand for no tap at all, so no NaN may pass through them.
    """

    kind = "convolution"
    layer: Layer = field()
    input: Storage = field()
    weights: Array
    result: Storage = field()
    gaps: bool = False

    @property
    def given(self) -> dict[str, Array]:
        weights = rounded_weights(self.weights, ELEMENTS[self.layer.dtype])
        return {"weights": weights, ZERO_BIAS: np.zeros((2, self.layer.out_channels), np.float32)}

    def launches(self, step: Step, lowering: Lowering, chosen: Configuration) -> Launches:
        """A step that is tried again only stores the sums, with the layer's own plan and a bias of zero."""
        layer, target, given = self.layer, lowering.target, self.given
        epilogue = FormulaEpilogue(step, layer, lowering, guard_nan=self.gaps)
        fused = chosen.method in METHODS and not step.retries
        plan = make_plan(layer, chosen.method, chosen.params, target, epilogue=epilogue if fused else None)
        plan = at_speed(plan, chosen.time_us, target)
        weights = {name: one for name, one in given.items() if name != ZERO_BIAS}
        if fused:
            own = Launches.of(plan, step, epilogue.code, **weights)
        elif step.retries:
            own = Launches.of(plan, step, epilogue.code, **weights, epilogue=given[ZERO_BIAS])
        else:
            own = then_formula(step, plan, self.result, lowering, guard_nan=self.gaps)
            own = own._replace(values={**own.values, **given})
        return own._replace(tensors={"input": self.input, **own.tensors})

    def operations(self, step: Step) -> int:
        return self.layer.operations

    def spec(self, writer: SpecWriter) -> dict[str, Any]:
        tensors = {"input": writer.tensor(self.input), "result": writer.tensor(self.result)}
        return {"layer": self.layer.to_columns(), **tensors, "gaps": self.gaps}

    @classmethod
    def from_spec(cls, data: Mapping[str, Any], reader: SpecReader, step: StepReader) -> "Conv":
        layer = Layer.from_columns(data["layer"])
        input, result = reader.tensor(data["input"]), reader.tensor(data["result"])
        return cls(layer, input, reader.weights(layer), result, bool(data["gaps"]))

    def estimate(self, at: Array, read: Read, limits: Limits) -> Mapping[Storage, Estimate]:
        layer, channel = self.layer, at % self.layer.out_channels
        pixels, pixel = np.unique(at // layer.out_channels, return_inverse=True)
        image, y, x = (one[:, None, None, None] for one in np.unravel_index(pixels, layer.output_shape[:3]))
        inputs, down, across = np.ogrid[: layer.in_channels, : layer.kernel[0], : layer.kernel[1]]
        y = y * layer.stride[0] + down * layer.dilation[0] - layer.padding[0]
        x = x * layer.stride[1] + across * layer.dilation[1] - layer.padding[2]
        inside = (y >= 0) & (y < layer.height) & (x >= 0) & (x < layer.width)
        places = ((image * layer.height + y) * layer.width + x) * inside * layer.in_channels + inputs
        values = read(self.input, places).astype(float)
        windows = np.where(inside, values, 0).reshape(len(pixels), layer.groups, -1).transpose(1, 2, 0)
        filters = self.weights.reshape(layer.groups, layer.group_out_channels, -1)
        sums, norms = [], []
        for block in np.array_split(filters, 1 + filters.size // _AT_ONCE, axis=1):
            sums.append(block.astype(float) @ windows)
            norms.append(np.linalg.norm(block.astype(float), axis=2))
        results = np.concatenate(sums, axis=1).reshape(layer.out_channels, -1)[channel, pixel]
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
        return [f"{name(self.result)} = convolution of {name(self.input)}, {layer}"]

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
        x = View(self.input, Index.dense((layer.batch, layer.height, layer.width, groups, 1, depth)))
        x = x.padded([(0, 0), layer.padding[:2], layer.padding[2:]], 0.0)
        for axis, size in ((1, layer.out_width), (0, layer.out_height)):
            x = x.walked(1 + axis, 0, (size, layer.stride[axis]), (layer.kernel[axis], layer.dilation[axis]))
        shape = (*layer.output_shape[:3], groups, layer.group_out_channels, *layer.kernel, depth)
        filters = self.weights.reshape(groups, -1, depth, *layer.kernel).transpose(0, 1, 3, 4, 2)
        factors = (x.transpose((0, 1, 3, 5, 6, 2, 4, 7)), View.constant(filters, (2, 3, 4, 0, 1)))
        product = Apply("weigh" if self.gaps else "mul", (0, 1))
        formula = Formula(shape, (*(factor.broadcast(shape) for factor in factors), product))
        return Reduction(Terms("add", formula, 3), self.result)
