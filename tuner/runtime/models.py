"""A bundle's whole models, as `take_models` in parts/models.c reads them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tuner.errors import InputError
from tuner.kernels.core.layer import DTYPES
from tuner.kernels.core.operands import Array
from tuner.kernels.core.plan import Buffer
from tuner.kernels.steps.model_plan import ModelPlan
from tuner.runtime.encoding import plan_bytes, program_bytes, text, u32, u64
from tuner.runtime.store import Store

MAX_RANK = 8
TYPES = {"float32": 0, "float16": 1, "uint8": 4, "int8": 5, "int32": 6, "int64": 7, "bool": 8}
TYPES |= {"int16": 9, "uint16": 10, "uint32": 11, "uint64": 12}


@dataclass(frozen=True, kw_only=True)
class BundledModel:
    name: str
    dtype: str  # that it computes in
    checked: bool = False
    plan: ModelPlan


def models_bytes(models: Sequence[BundledModel], store: Store) -> bytes:
    """Returns their programs and plans. Equal programs are stored once, and `store` gets the weights."""
    every = dict.fromkeys(program for model in models for program in model.plan.plan.programs)
    kept = {program.digest: program for program in every}
    numbers = {digest: number for number, digest in enumerate(kept)}
    shared = {program: numbers[program.digest] for program in every}
    parts = [u32(len(kept)), *map(program_bytes, kept.values()), u32(len(models))]
    keys: dict[str, int] = {}
    for model in models:
        whole, buffers = model.plan, model.plan.plan.buffers
        parts += [text(model.name), u32(DTYPES.index(model.dtype), model.checked), u64(whole.peak_bytes)]
        parts += [plan_bytes(whole.plan, shared), u32(len(whole.inputs), len(whole.outputs))]
        parts += [_tensor_bytes(*named) for named in (*whole.inputs.items(), *whole.outputs.items())]
        parts += [store.place(_raw(whole.values[one.name])) for one in buffers if one.role == "given"]
        parts += [_sharing_bytes(whole, keys)]
    return b"".join(parts)


def _sharing_bytes(whole: ModelPlan, keys: dict[str, int]) -> bytes:
    """Numbers each buffer's content, from 1, or gives 0 if it cannot be shared.

    Then, for each preparing launch, it names a buffer whose being shared makes it needless, or else gives 0.
    """
    numbers = {buffer.name: number for number, buffer in enumerate(whole.plan.buffers)}
    own = {name: key for step in whole.steps for name, key in step.weights.keys.items()}
    contents = [keys.setdefault(own[name], len(keys) + 1) if name in own else 0 for name in numbers]
    results = [
        numbers[step.weights.packed[0]] if step.weights.packed and launch in step.weights.packing else 0
        for step in whole.steps
        for launch in step.plan.prepare
    ]
    return u32(*contents, *results, *[0] * (len(whole.plan.prepare) - len(results)))


def _tensor_bytes(name: str, buffer: Buffer) -> bytes:
    if len(buffer.shape) > MAX_RANK:
        raise InputError(f"the {buffer.role} {name} has {len(buffer.shape)} axes; a bundle allows {MAX_RANK}")
    return text(name) + u32(TYPES[buffer.element], len(buffer.shape), *buffer.shape)


def _raw(values: Array) -> memoryview:
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
