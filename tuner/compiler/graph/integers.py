"""The 8-bit tensors behind a graph's other ones. Whatever can work on the integers does."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tuner.kernels.core.operands import Array
from tuner.kernels.steps.view import Index, View

UNSIGNED = 128  # what a uint8 value is above the int8 that stands for it, since kernels take only the latter


class Integers(NamedTuple):
    """A tensor is `(whole - zero) * scale`, with NumPy's broadcasting. One of uint8 has no scale."""

    whole: View  # of int8
    scale: Array | None
    zero: Array

    @property
    def uniform(self) -> bool:
        return self.zero.size == 1 and (self.scale is None or self.scale.size == 1)

    def is_like(self, other: "Integers") -> bool:
        """Says whether equal integers stand for equal values in both."""
        return self.uniform and other.uniform and bool(self.scale == other.scale and self.zero == other.zero)

    def through(self, layout: Index, wanted: Index) -> "Integers | None":
        """Moves its views as `Index.through` does."""
        if not (whole := self.whole.through(layout, wanted)):
            return None
        if self.uniform or self.scale is None:
            return self._replace(whole=whole)
        views = (View.constant(one).broadcast(layout.shape) for one in (self.scale, self.zero))
        scale, zero = (view.through(layout, wanted) for view in views)
        return Integers(whole, values_of(scale), values_of(zero)) if scale and zero else None


def values_of(constant: View) -> Array:
    """Returns those of a plain view. An axis along which they only repeat has a size of 1."""
    flat, index = np.asarray(constant.storage.values), constant.index
    shape = [size if step else 1 for size, step in zip(index.shape, index.strides, strict=True)]
    return as_strided(
        flat[index.offset :], shape, [step * flat.itemsize for step in index.strides], writeable=False
    )
