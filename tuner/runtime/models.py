"""A bundle's whole models, as `take_models` in parts/models.c reads them."""

import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tuner.errors import InputError
from tuner.kernels.core.layer import DTYPES
from tuner.kernels.core.limits import format_size
from tuner.kernels.core.operands import Array
from tuner.kernels.core.plan import Buffer
from tuner.kernels.steps.model_plan import ModelPlan
from tuner.runtime.encoding import plan_bytes, program_bytes, text, u32, u64

MAX_WEIGHT_BYTES = 1536 << 20
MAX_RANK = 8
TYPES = {"float32": 0, "float16": 1, "uint8": 4, "int8": 5, "int32": 6}


@dataclass(frozen=True, kw_only=True)
class BundledModel:
    name: str
    dtype: str  # that it computes in
    checked: bool = False
    plan: ModelPlan


def check_weight_bytes(size_bytes: int) -> None:
    if size_bytes > MAX_WEIGHT_BYTES:
        raise InputError(
            f"the weights are past a bundle's limit of {format_size(MAX_WEIGHT_BYTES)}; "
            "export fewer models or types, or use --dtype f16"
        )


def models_bytes(models: Sequence[BundledModel]) -> tuple[bytes, list[memoryview]]:
    """Returns their programs and plans, and the weights that end the file. Equal ones are stored once."""
    every = dict.fromkeys(program for model in models for program in model.plan.plan.programs)
    kept = {program.digest: program for program in every}
    numbers = {digest: number for number, digest in enumerate(kept)}
    shared, weights = {program: numbers[program.digest] for program in every}, _WeightsSection()
    parts = [u32(len(kept)), *map(program_bytes, kept.values()), u32(len(models))]
    for model in models:
        whole, buffers = model.plan, model.plan.plan.buffers
        parts += [text(model.name), u32(DTYPES.index(model.dtype), model.checked), u64(whole.peak_bytes)]
        parts += [plan_bytes(whole.plan, shared), u32(len(whole.inputs), len(whole.outputs))]
        parts += [_tensor_bytes(*named) for named in (*whole.inputs.items(), *whole.outputs.items())]
        parts += [weights.place(whole.values[one.name]) for one in buffers if one.role == "given"]
    return b"".join(parts), weights.pieces


def _tensor_bytes(name: str, buffer: Buffer) -> bytes:
    if len(buffer.shape) > MAX_RANK:
        raise InputError(f"the {buffer.role} {name} has {len(buffer.shape)} axes; a bundle allows {MAX_RANK}")
    return text(name) + u32(TYPES[buffer.element], len(buffer.shape), *buffer.shape)


class _WeightsSection:
    def __init__(self) -> None:
        self.pieces: list[memoryview] = []
        self._places: dict[bytes, bytes] = {}
        self._size_bytes = 0

    def place(self, values: Array) -> bytes:
        """Returns the values' offset among the weights, and their checksum."""
        piece = np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
        if (key := hashlib.sha256(piece).digest()) not in self._places:
            self._places[key] = u32(self._size_bytes, zlib.crc32(piece))
            self._size_bytes += len(piece)
            check_weight_bytes(self._size_bytes)
            self.pieces.append(piece)
        return self._places[key]
