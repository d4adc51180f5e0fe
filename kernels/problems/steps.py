"""A model's step becomes a problem here, and a problem becomes a step again."""

import hashlib
import json
import math
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from tuner.errors import InputError, NotApplicable
from tuner.kernels.core.plan import Buffer
from tuner.kernels.core.problem import StepProblem
from tuner.kernels.steps.attention import Attention
from tuner.kernels.steps.convolution import Conv
from tuner.kernels.steps.convolution.product import Product
from tuner.kernels.steps.pair import Pair
from tuner.kernels.steps.reduction import Elementwise, Reduction
from tuner.kernels.steps.reduction.rows import Rows
from tuner.kernels.steps.spec import Constants, SpecReader, SpecWriter, Weights
from tuner.kernels.steps.step import Source, Step
from tuner.kernels.steps.view import Storage

KINDS: dict[str, type[Source]] = {
    one.kind: one for one in (Conv, Product, Attention, Elementwise, Reduction, Rows, Pair)
}


class TypedStep(NamedTuple):
    step: Step
    elements: Mapping[Storage, str]  # the type that each tensor is stored in

    @property
    def output(self) -> Buffer:
        return Buffer("output", "output", (self.step.out.storage.size,), self.elements[self.step.out.storage])

    @property
    def inputs(self) -> dict[Storage, Buffer]:
        """These are apart from the output, even where the step reads another piece of that tensor."""
        return {
            storage: Buffer(f"input {number}", "input", (storage.size,), self.elements[storage])
            for number, storage in enumerate(self.step.reads)
        }


def problem_of(step: Step, elements: Mapping[Storage, str]) -> StepProblem:
    source, writer = step.source, SpecWriter(elements, typical=step.has_bytes)
    spec = {"step": step.spec(writer), "tensors": writer.tensors}
    halves = elements[step.out.storage] == "float16" or source.dtype == "f16"
    then = ", ".join(step.formula.operations) if source.result else ""
    return StepProblem(
        key=_key(step, elements, writer),
        kind=source.kind,
        spec=json.dumps(spec),
        description=source.description(step) + f", then {then}" * bool(then),
        dtype="f16" if halves else "f32",
        operations=source.operations(step),
        input_size=sum(storage.size for storage in step.reads),
        output_size=step.out.size,
        layer=source.layer if source.input else None,
        name=step.name,
    )


def _key(step: Step, elements: Mapping[Storage, str], writer: SpecWriter) -> str:
    """Hashes the printed form, in which each tensor is named by its place, size and type."""
    numbers: dict[Storage, int] = {}

    def named(storage: Storage) -> str:
        element = elements.get(storage, "") if storage.values is None else f"constant {storage.values.dtype}"
        return f"t{numbers.setdefault(storage, len(numbers))}:{element}:{storage.size}"

    tables = [zlib.crc32(repr(one["table"]).encode()) for one in writer.tensors if "table" in one]
    unguarded = bool(step.out.storage.name) and elements[step.out.storage] == "float16"
    text = json.dumps([step.source.kind, *step.printed(named), tables, unguarded])
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def step_of(problem: StepProblem, constants: Constants, weights: Weights) -> TypedStep:
    """Raises NotApplicable if this release cannot read its spec."""

    def read(data: Mapping[str, Any]) -> Step:
        source = KINDS[data["kind"]].from_spec(data, reader, read)
        return Step(problem.name, reader.view(data["out"]), reader.formula(data["formula"]), source)

    try:
        spec = json.loads(problem.spec)
        if not all(0 < one["size"] < math.inf for one in spec["tensors"]):
            raise ValueError("a tensor is empty")
        reader = SpecReader(spec["tensors"], constants, weights)
        typed = TypedStep(read(spec["step"]), reader.elements)
        _ = typed.inputs, typed.output
    except (InputError, LookupError, TypeError, ValueError) as error:
        raise NotApplicable(problem.kind, "spec", f"the stored step cannot be read ({error!r})") from error
    return typed
