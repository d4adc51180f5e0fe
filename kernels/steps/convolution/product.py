"""A convolution whose weights are computed. A product of two tensors is one, with a group for each matrix.

The launches that prepare its weights are part of every run, and are timed with it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.operands import Array
from tuner.kernels.steps.convolution import UNTRANSFORMED, Conv
from tuner.kernels.steps.convolution.own import PLAIN
from tuner.kernels.steps.estimates import Estimate, Read
from tuner.kernels.steps.spec import SpecReader, SpecWriter
from tuner.kernels.steps.step import Configuration, Launches, Lowering, Step, StepReader
from tuner.kernels.steps.view import Index, Storage, View
from tuner.kernels.weights.pack import packing_in_every_run


@dataclass(frozen=True, eq=False)
class Product(Conv):
    """`right` is laid out as the layer's weights, which have no values. Only this step reads it."""

    kind = "product"
    right: Storage = field(kw_only=True)

    @classmethod
    def of(
        cls,
        layer: Layer,
        left: Storage,
        right: Storage,
        result: Storage,
        zero_points: tuple[int, int],
        gaps: bool,
    ) -> "Product":
        return cls(layer, left, np.zeros(0, right.type), result, gaps, zero_points, right=right)

    @property
    def methods(self) -> tuple[str, ...]:
        return UNTRANSFORMED

    @property
    def operands(self) -> tuple[Storage, ...]:
        return self.input, self.right

    @property
    def given(self) -> dict[str, Array]:
        return {PLAIN: super().given[PLAIN]}

    def launches(self, step: Step, lowering: Lowering, chosen: Configuration) -> Launches:
        plan, tensors, values = super().launches(step, lowering, chosen)
        return Launches(packing_in_every_run(plan), {**tensors, "weights": self.right}, values)

    def spec(self, writer: SpecWriter) -> dict[str, Any]:
        return super().spec(writer) | {"right": writer.tensor(self.right)}

    @classmethod
    def from_spec(cls, data: Mapping[str, Any], reader: SpecReader, step: StepReader) -> "Product":
        left, right, result = (reader.tensor(data[name]) for name in ("input", "right", "result"))
        first, second = map(int, data.get("zero_points", (0, 0)))
        return cls.of(
            Layer.from_columns(data["layer"]), left, right, result, (first, second), bool(data["gaps"])
        )

    def filters(self, read: Read) -> Array:
        return read(self.right, np.arange(self.right.size)).reshape(self.layer.weight_shape)

    def estimate(self, at: Array, read: Read, limits: Limits) -> Mapping[Storage, Estimate]:
        known = Conv(self.layer, self.input, self.filters(read), self.result, self.gaps, self.zero_points)
        return known.estimate(at, read, limits)

    def description(self, step: Step) -> str:
        layer = self.layer
        if layer.kernel != (1, 1) or layer.height * layer.batch > 1:
            return super().description(step)
        batch = f"{layer.groups} products" if layer.groups > 1 else "product"
        return f"{batch} of {layer.width}x{layer.group_in_channels}x{layer.group_out_channels}"

    def family(self, step: Step) -> str:
        return "products with computed weights"

    def printed(self, name: Callable[[Storage], str]) -> list[str]:
        return [f"{super().printed(name)[0]}, with the weights {name(self.right)}"]

    def _filter_view(self) -> View:
        layer = self.layer
        shape = (layer.groups, layer.group_out_channels, layer.group_in_channels, *layer.kernel)
        return View(self.right, Index.dense(shape)).transpose((0, 1, 3, 4, 2))
