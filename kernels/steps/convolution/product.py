"""A product of two computed tensors, as a 1x1 convolution with a group for each matrix of the batch.

Its weights are a tensor. So the launches that prepare them are part of every run, and are timed with it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.operands import Array
from tuner.kernels.core.plan import Plan
from tuner.kernels.steps.convolution import Conv
from tuner.kernels.steps.convolution.own import ZERO_BIAS
from tuner.kernels.steps.estimates import Estimate, Read
from tuner.kernels.steps.formula import Apply, Formula
from tuner.kernels.steps.reduction import Reduction
from tuner.kernels.steps.spec import SpecReader, SpecWriter
from tuner.kernels.steps.step import Configuration, Launches, Lowering, Step, StepReader, Terms
from tuner.kernels.steps.view import Index, Storage, View


@dataclass(frozen=True, eq=False)
class Product(Conv):
    """`right` is laid out as the layer's weights, which have no values. Only this step reads its operands."""

    kind = "product"
    right: Storage = field(kw_only=True)

    @classmethod
    def of(cls, layer: Layer, left: Storage, right: Storage, result: Storage) -> "Product":
        return cls(layer, left, np.zeros(0), result, right=right)

    @property
    def operands(self) -> tuple[Storage, ...]:
        return self.input, self.right

    @property
    def given(self) -> dict[str, Array]:
        return {ZERO_BIAS: super().given[ZERO_BIAS]}

    def launches(self, step: Step, lowering: Lowering, chosen: Configuration) -> Launches:
        plan, tensors, values = super().launches(step, lowering, chosen)
        passing = ("prepared", "temporary")
        buffers = tuple(
            replace(one, role="workspace") if one.role in passing else one for one in plan.buffers
        )
        return Launches(
            Plan(buffers, (), plan.prepare + plan.run), {**tensors, "weights": self.right}, values
        )

    def spec(self, writer: SpecWriter) -> dict[str, Any]:
        return super().spec(writer) | {"right": writer.tensor(self.right)}

    @classmethod
    def from_spec(cls, data: Mapping[str, Any], reader: SpecReader, step: StepReader) -> "Product":
        tensors = (reader.tensor(data[name]) for name in ("input", "right", "result"))
        return cls.of(Layer.from_columns(data["layer"]), *tensors)

    def filters(self, read: Read) -> Array:
        return read(self.right, np.arange(self.right.size)).reshape(self.layer.weight_shape)

    def estimate(self, at: Array, read: Read, limits: Limits) -> Mapping[Storage, Estimate]:
        return Conv(self.layer, self.input, self.filters(read), self.result).estimate(at, read, limits)

    def description(self, step: Step) -> str:
        layer = self.layer
        batch = f"{layer.groups} products" if layer.groups > 1 else "product"
        return f"{batch} of {layer.width}x{layer.group_in_channels}x{layer.group_out_channels}"

    def family(self, step: Step) -> str:
        return "products of computed tensors"

    def printed(self, name: Callable[[Storage], str]) -> list[str]:
        return [f"{super().printed(name)[0]}, with the weights {name(self.right)}"]

    def as_reduction(self) -> Reduction:
        layer = self.layer
        shape = (layer.width, layer.groups, layer.group_out_channels, layer.group_in_channels)
        left = View(self.input, Index.dense((*shape[:2], 1, shape[3]))).broadcast(shape)
        right = View(self.right, Index.dense(shape[1:])).broadcast(shape)
        return Reduction(Terms("add", Formula(shape, (left, right, Apply("mul", (0, 1)))), 1), self.result)
