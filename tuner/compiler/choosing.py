"""The problems of a model, and the method and parameters that a table has for each."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from tuner.compiler.pairing import paired_untuned, possible_pairs
from tuner.compiler.precision import convolved_in_float32, half_convolutions, stored_elements
from tuner.db.model_timing import model_key
from tuner.kernels.choosing.similarity import coordinates
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.problem import StepProblem
from tuner.kernels.core.space import format_params
from tuner.kernels.core.target import Target
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.registry import METHOD_NAMES, loaded_names
from tuner.kernels.methods.spaces import bare_space
from tuner.kernels.problems.plans import current_params
from tuner.kernels.problems.steps import problem_of
from tuner.kernels.steps.convolution import DIRECT_RETRY
from tuner.kernels.steps.joining import can_join
from tuner.kernels.steps.joining.spaces import joinable
from tuner.kernels.steps.step import Step
from tuner.table.choice import Choice
from tuner.table.table import Table

APART = Choice(method="apart", params={})  # for a pair whose steps keep their own launches
_NEARBY = 2.5  # doublings between two sizes of a step
_SAVED_BY_JOINING_US = 1.7  # of each launch's time on the device, on an H200. The host's cost goes too.
_WORTH_THE_MEMORY = 0.9  # of the time in f16, under which a convolution computes in f32


class ModelProblems:
    """`of` has the problem of each step, and of each pair that two of them could be.

    The convolutions whose numbers are `in_f32` compute in that type, though the model asks for f16.
    """

    def __init__(self, steps: Sequence[Step], target: Target, in_f32: Sequence[int] = ()) -> None:
        self.in_f32 = tuple(in_f32)
        self.steps = convolved_in_float32(steps, in_f32)
        self.elements, self.pairs = stored_elements(self.steps), possible_pairs(self.steps, target)
        self.of = {step: problem_of(step, self.elements) for step in (*self.steps, *self.pairs)}
        self.key: str = ModelProblems(steps, target).key if in_f32 else model_key(self.of.values())

    @classmethod
    def as_timed(cls, steps: Sequence[Step], table: Table) -> "ModelProblems":
        """Its convolutions have the types that were kept when this model was timed whole."""
        model = cls(steps, table.target)
        timing = table.models.get(model.key)
        return cls(steps, table.target, timing.in_f32) if timing and timing.in_f32 else model

    @classmethod
    def in_both_types(cls, steps: Sequence[Step], target: Target) -> tuple["ModelProblems", "ModelProblems"]:
        return cls(steps, target), cls(steps, target, range(len(steps)))


def faster_in_f32(steps: Sequence[Step], table: Table) -> list[int]:
    """Numbers the half convolutions that took clearly less time in f32, by the clock and on the device."""
    if not (candidates := half_convolutions(steps)):
        return []
    both, found = ModelProblems.in_both_types(steps, table.target), []
    for numbers in candidates:
        halves, floats = ([_measured(one.steps[at], one, table) for at in numbers] for one in both)
        if all(halves) and all(floats):
            sums_us = zip(_sums_us(floats), _sums_us(halves), strict=True)
            found += numbers * all(f32_us < _WORTH_THE_MEMORY * f16_us for f32_us, f16_us in sums_us)
    return found


def _sums_us(choices: Sequence[Choice | None]) -> tuple[float, float]:
    timed = [(one.time_us, one.device_us or one.time_us) for one in choices if one and one.time_us]
    return sum(clock_us for clock_us, _ in timed), sum(device_us for _, device_us in timed)


def choose(step: Step, model: ModelProblems, table: Table) -> Choice:
    """What the timing of this whole model has kept goes before the step's own winner."""
    if step.retries:  # a driver got it wrong as it was chosen
        return untuned_choice(step, table)
    problem, winner = model.of[step], winning_choice(step, model, table)
    kept = table.models[model.key].kept.get(problem.key) if model.key in table.models else None
    if kept is None or kept.instead_of != choice_text(winner):
        return winner
    if kept.method == APART.method:
        return APART
    usable = kept.method in table.methods or not (table.methods and problem.layer)
    if usable and kept.params == current_params(problem, kept.method, kept.params, table.target):
        return Choice(method=kept.method, params=kept.params, source=winner.source, time_us=winner.time_us)
    return winner


def winning_choice(step: Step, model: ModelProblems, table: Table) -> Choice:
    """A pair wins if it took less time than its two steps did."""
    own = _measured(step, model, table)
    if step not in model.pairs:
        return own or _nearest(model.of[step], table) or untuned_choice(step, table)
    first, second = (_measured(one, model, table) for one in model.pairs[step])
    if own and own.time_us and first and first.time_us and second and second.time_us:
        (clock_us, device_us), (apart_us, apart_device_us) = _sums_us([own]), _sums_us([first, second])
        if can_join(table.target):
            return own if device_us < apart_device_us - _SAVED_BY_JOINING_US else APART
        return own if clock_us < apart_us else APART
    return (own or untuned_choice(step, table)) if paired_untuned(step, table.target) else APART


def choice_text(choice: Choice) -> str:
    return f"{choice.method} {format_params(dict(sorted(choice.params.items())))}"


def _measured(step: Step, model: ModelProblems, table: Table) -> Choice | None:
    """A convolution's result that does not hold here is left to `for_models`, which makes it a prediction."""
    problem = model.of[step]
    for choice in table.steps.get(problem, ()):
        params = current_params(problem, choice.method, choice.params, table.target)
        if params == choice.params and not table.foreign:
            return choice
        if params and not problem.layer:
            return Choice(method=choice.method, params=params, source="predicted", stale=True)
    return None


def _nearest(problem: StepProblem, table: Table) -> Choice | None:
    """A step that is no convolution takes the winner of the same step at a nearby size."""
    if problem.layer or table.foreign:
        return None
    alike = [one for one in table.steps if one.kind == problem.kind and _outline(one) == _outline(problem)]
    apart = {one: math.dist(coordinates(one), coordinates(problem)) for one in alike}
    if not alike or apart[nearest := min(alike, key=apart.__getitem__)] > _NEARBY:
        return None
    params = current_params(problem, problem.kind, table.steps[nearest][0].params, table.target)
    return Choice(method=problem.kind, params=params, source="predicted") if params else None


@lru_cache(maxsize=4096)
def _outline(problem: StepProblem) -> str:
    """Returns its spec without any size, stride or other number."""
    return re.sub(r"\b[0-9]+\b", "", problem.spec)


def untuned_choice(step: Step, table: Table) -> Choice:
    """A convolution has what the table says of its bare layer, and any other step has its default."""
    source = step.source
    if not (source.layer and source.input):
        return Choice(method=source.kind, params=source.space(step, table.target).starts[0], source="default")
    if step.retries == DIRECT_RETRY:
        table = Table(replace(table.target, set_aside=()), methods=("direct",))
    choice = table.lookup(source.layer)
    if source.methods and choice.method not in source.methods:
        choice = table.limited_to(source.methods).lookup(source.layer)
    if can_join(table.target) and choice.method in METHOD_NAMES:
        choice = _for_joining(choice, source.layer, table)
    # Bytes that multiply floats stay bytes only in a buffer.
    return (
        replace(choice, params={**choice.params, "image": 0})
        if source.has_bytes and "image" in choice.params
        else choice
    )


def _for_joining(choice: Choice, layer: Layer, table: Table) -> Choice:
    """A short step has its own default, which for a depthwise one mostly beats a bare layer's winner."""
    space = bare_space(layer, choice.method, table.target)
    if (own := joinable(space, layer, table.target)) is space:
        return choice
    depthwise = layer.group_in_channels == 1 < layer.groups and layer.dtype == "f16"
    guessed = depthwise or (choice.params == space.default and layer not in table.measured)
    params = (own.default if guessed else own.nearest(choice.params)) or choice.params
    if table.limits.max_workspace is None:
        return replace(choice, params=params)
    needed_bytes = make_plan(layer, choice.method, params, table.target).workspace_bytes
    return replace(choice, params=params) if needed_bytes <= table.limits.max_workspace else choice


def for_models(table: Table) -> Table:
    """A fused convolution's result serves its bare layer as a prediction, and so does another activation's.

    A user's method is left out unless it is loaded, and does not pass from one step to another.
    """
    if table.own.keys() - loaded_names():
        loaded = [name for name in table.methods or loaded_names() if name in loaded_names()]
        table = table.limited_to(loaded or METHOD_NAMES)
    ours = {step: [one for one in found if one.method in METHOD_NAMES] for step, found in table.steps.items()}
    results = [(step.layer, found) for step, found in ours.items() if step.layer and found]
    predicted = {
        replace(layer, bias=True, activation=None, dtype="int8" if layer.quantised else layer.dtype): [
            replace(one, plan_hash="", source="predicted") for one in found
        ]
        for layer, found in (*table.measured.items(), *results)
    }
    return replace(table, measured=predicted | dict(table.measured))
