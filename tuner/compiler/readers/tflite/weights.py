"""The values of a TFLite file's constant tensors."""

import math
from typing import Any

import numpy as np
import tflite

from tuner.compiler.readers.tflite.flatbuffer import FlatTensor
from tuner.files import MAX_MODEL_BYTES
from tuner.kernels.core.operands import Array

_INDEX_VECTORS = {
    tflite.SparseIndexVector.Int32Vector: tflite.Int32Vector,
    tflite.SparseIndexVector.Uint16Vector: tflite.Uint16Vector,
    tflite.SparseIndexVector.Uint8Vector: tflite.Uint8Vector,
}


def stored_values(tensor: FlatTensor) -> Array:
    values = np.frombuffer(tensor.contents, "int8" if tensor.dtype == "int4" else tensor.dtype)
    if tensor.dtype == "int4":  # two share a byte, the lower first
        values = np.stack([values << 4 >> 4, values >> 4], axis=-1).ravel()
    if tensor.sparsity is None:
        return values[: math.prod(tensor.shape)].reshape(tensor.shape)
    if math.prod(tensor.shape) * values.itemsize > MAX_MODEL_BYTES:
        raise ValueError(f"a sparse tensor has the shape {tensor.shape}")
    return _dense(values, tensor.shape, tensor.sparsity)


def _dense(values: Array, shape: tuple[int, ...], sparsity: Any) -> Array:
    """The tensor is cut into blocks, whose own axes follow its axes. All are then stored in a stated order.

    Along a sparse axis, each position of the axes before it has a list of the entries that are present.
    """
    order = sparsity.TraversalOrderAsNumpy().tolist()
    blocked = sparsity.BlockMapAsNumpy().tolist() if sparsity.BlockMapLength() else []
    levels = [sparsity.DimMetadata(level) for level in range(len(order))]
    blocks = {axis: levels[order.index(len(shape) + at)].DenseSize() for at, axis in enumerate(blocked)}
    sizes = [size // blocks.get(axis, 1) for axis, size in enumerate(shape)] + list(blocks.values())
    places = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level.Format() == tflite.DimensionType.DENSE:
            places = (places[:, None] * sizes[axis] + np.arange(sizes[axis])).ravel()
        else:
            counts = np.diff(_indices(level.ArraySegments(), level.ArraySegmentsType()))
            entries = _indices(level.ArrayIndices(), level.ArrayIndicesType())
            if counts.sum() != len(entries):
                raise ValueError("a sparse tensor's lists disagree")
            places = np.repeat(places, counts) * sizes[axis] + entries
    dense = np.zeros([sizes[axis] for axis in order], values.dtype)
    dense.flat[places] = values[: len(places)]
    parts = [
        [axis, *([len(shape) + blocked.index(axis)] if axis in blocks else [])] for axis in range(len(shape))
    ]
    return dense.transpose([order.index(axis) for own in parts for axis in own]).reshape(shape)


def _indices(table: Any, kind: int) -> Array:
    vector = _INDEX_VECTORS[kind]()
    vector.Init(table.Bytes, table.Pos)
    return np.array(vector.ValuesAsNumpy() if vector.ValuesLength() else (), np.int64)
