"""These are the fields of a table, which its JSON stores and its lookups read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tuner.db.model_timing import ModelTiming
from tuner.kernels.choosing.conditions import OwnMethods
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.problem import StepProblem
from tuner.kernels.core.target import Target
from tuner.table.choice import Choice
from tuner.table.rule import Rule


@dataclass(frozen=True, eq=False, repr=False)
class TableContents:
    target: Target = field(default_factory=Target)
    limits: Limits = field(default_factory=Limits)
    measured: Mapping[Layer, Sequence[Choice]] = field(default_factory=dict)  # by method, the winner first
    rule: Rule = field(default_factory=dict)
    methods: tuple[str, ...] = ()  # the only ones that a lookup may give; empty for all
    code_hash: str = ""  # of the kernel code that `measured` was last compared with
    foreign: bool = False  # the results are another device model's
    own: OwnMethods = field(default_factory=dict)  # the methods that are not ours
    networks: Mapping[Layer, Sequence[str]] = field(default_factory=dict)  # that an imported layer came in
    steps: Mapping[StepProblem, Sequence[Choice]] = field(default_factory=dict)  # of models, as `measured` is
    models: Mapping[str, ModelTiming] = field(default_factory=dict)  # by key
