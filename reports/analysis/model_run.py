"""These are the figures of `tuner run` and `tuner check MODEL`. Their names are the keys of the JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

ERROR_LIMITS = {"f32": 1e-4, "f16": 1e-2}  # what each part of a whole model's outputs should stay within
# A change from a baseline is only estimated, at up to four times its size, and both runs have an error.
CHANGE_LIMITS = {"f32": 1e-3, "f16": 5e-2}


@dataclass(frozen=True)
class StepTime:
    name: str
    work: str
    dtype: str
    tuned: bool  # its parameters were measured on this device
    kind: str
    in_floats: str  # says why a step of an 8-bit model does not run in integers
    on_cpu: str  # says why ONNX Runtime runs it, if it does
    time_us: float
    where: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "where", "onnxruntime" if self.on_cpu else "device")


@dataclass(frozen=True)
class Rival:
    """Holds the times of something that took turns with the model."""

    call_us: float
    call_tail_us: float
    doubt: float  # the share by which its ratio to our time may be off


@dataclass(frozen=True, kw_only=True)
class PeerComparison(Rival):
    runtime: str
    errors: Mapping[str, float]  # of each of our outputs, relative and in the norm
    part_errors: Mapping[str, float]  # likewise, of its worst part
    worst_parts: Mapping[str, str]
    differences: Mapping[str, float]  # the largest of any one element


@dataclass(frozen=True, kw_only=True)
class ModelRun:
    model: str
    device: str
    driver: str
    dtype: str
    quantised: bool  # some of its weights or tensors have 8 bits
    inputs: Mapping[str, tuple[int, ...]]
    sample: str | None  # a hash of the real inputs
    kept_in_f32: Sequence[str]  # the steps of an f16 model that this input needs so
    time_us: float  # of a run among back-to-back runs, with the inputs on the device
    call_us: float  # of a call, which also copies the inputs and the outputs
    call_tail_us: float  # 19 calls in 20 took less
    noise: float  # the share by which the slower turns were behind the faster ones
    machine_speed: float | None  # in runs of the yardstick a second, while a run takes `time_us`
    yardstick_speed: float | None  # likewise, while the model was measured in yardsticks
    launches: int
    parts_on_cpu: int  # which ONNX Runtime runs
    peak_bytes: int
    activation_bytes: int
    layers: int  # distinct ones that can be tuned
    measured_layers: int
    untuned_steps: int
    table_fits: bool
    fallbacks: Sequence[str]  # a sentence on each step that the driver gets wrong in its usual form
    steps: Sequence[StepTime]  # in order; empty without --profile
    untuned: Rival | None
    comparison: PeerComparison | None
    answers: Mapping[str, str]  # what `tuner check` compares each output with


@dataclass(frozen=True)
class AnswerChange:
    change: float  # relative, of the part that changed most; infinite if the output's name or shape did
    part: str


@dataclass(frozen=True, kw_only=True)
class ModelCheck:
    model: str
    against: str
    baseline_us: float
    time_us: float  # today's, at the speed that the machine had for the baseline
    by_clock: bool  # the machine's speed could not be allowed for
    max_slowdown: float
    answers: Mapping[str, AnswerChange]
    max_change: float

    @property
    def slower(self) -> bool:
        return self.time_us > self.baseline_us * (1 + self.max_slowdown)

    @property
    def changed(self) -> list[str]:
        return [name for name, one in self.answers.items() if not one.change <= self.max_change]

    @property
    def passed(self) -> bool:
        return not self.slower and not self.changed
