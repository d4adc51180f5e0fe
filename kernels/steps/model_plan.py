"""A whole model at one input size, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from tuner.kernels.core.operands import Array
from tuner.kernels.core.plan import Buffer, Plan
from tuner.kernels.weights.sharing import SharedWeights

# The buffer in which guards note unfit values: a word for the whole model, which models.c reads, and then one
# for each step. The constants of the guarded steps follow, since a further buffer makes a launch 6% slower.
FLAGS = "flags"
OWN_FLAG, OWN_CONSTANTS = "own flag", "own constants"


@dataclass(frozen=True, eq=False)
class StepPlan:
    """`values` fill the plan's given buffers. Its other buffers may be those of other steps too."""

    name: str  # of the model's node
    work: str  # what it does, in a few words
    plan: Plan
    values: Mapping[str, Array]
    dtype: str = "f32"  # is f16 if its weights or its output are halves, and int8 if it runs in integers
    tuned: bool = False  # its parameters were measured on this device
    kind: str = ""  # under which a profile adds it up
    ranges: str = ""  # says what its computed indices must be
    in_floats: str = ""  # says why it does not run in integers, in a model that has 8-bit values

    @cached_property
    def weights(self) -> SharedWeights:
        """Each plan has flags of its own. No preparing launch is told where its constants are among them."""
        return SharedWeights(self.plan, {name: one for name, one in self.values.items() if name != FLAGS})


@dataclass(frozen=True, eq=False)
class ModelPlan:
    """`inputs` and `outputs` are by their names in the model's file, and in its order."""

    inputs: Mapping[str, Buffer]
    outputs: Mapping[str, Buffer]
    steps: tuple[StepPlan, ...]
    sources: tuple[str, ...] = ()  # of each distinct layer's choice: measured, predicted or default
    fallbacks: tuple[str, ...] = ()  # a sentence on each step that runs in a plainer form than was chosen
    joined: Plan | None = (
        None  # has the launches that run in the place of the steps' own, if those are joined
    )

    @cached_property
    def plan(self) -> Plan:
        own = (buffer for step in self.steps for buffer in step.plan.buffers)
        apart = Plan(
            tuple(dict.fromkeys([*self.inputs.values(), *self.outputs.values(), *own])),
            tuple(launch for step in self.steps for launch in step.plan.prepare),
            tuple(launch for step in self.steps for launch in step.plan.run),
        )
        return replace(apart, run=()) + self.joined if self.joined else apart

    @cached_property
    def values(self) -> dict[str, Array]:
        return {name: values for step in self.steps for name, values in step.values.items()}

    @cached_property
    def peak_bytes(self) -> int:
        """Counts the most device memory that it takes. What only prepares weights is dropped after that."""
        passing = [sum(one.size_bytes for one in step.plan.preparing_only) for step in self.steps]
        return sum(buffer.size_bytes for buffer in self.plan.buffers) - sum(passing) + max(passing)
