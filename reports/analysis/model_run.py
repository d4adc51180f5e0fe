"""These are the figures of `tuner run`. Their names are the keys of its JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

ERROR_LIMITS = {"f32": 1e-4, "f16": 1e-2}  # what a whole model's outputs usually stay within


@dataclass(frozen=True)
class StepTime:
    name: str
    work: str
    dtype: str
    tuned: bool  # its parameters were measured on this device
    time_us: float


@dataclass(frozen=True)
class PeerComparison:
    runtime: str
    call_us: float
    errors: Mapping[str, float]  # of each of our outputs, relative and in the norm
    differences: Mapping[str, float]  # the largest of any one element


@dataclass(frozen=True, kw_only=True)
class ModelRun:
    model: str
    device: str
    dtype: str
    inputs: Mapping[str, tuple[int, ...]]
    time_us: float  # of a run among back-to-back runs, with the inputs on the device
    call_us: float  # of a call, which also copies the inputs and the outputs
    launches: int
    peak_bytes: int
    activation_bytes: int
    layers: int  # distinct ones that can be tuned
    measured_layers: int
    untuned_steps: int
    fallbacks: Sequence[str]  # a sentence on each step that the driver gets wrong in its usual form
    steps: Sequence[StepTime]  # in order; empty without --profile
    comparison: PeerComparison | None
