"""Conditions say where a method that is not ours may be chosen. Tables and exported code repeat them.

`kernel=3x3|5x5 stride=1 in_channels%4=0 height<=224` is four conditions, all of which must hold.
"""

import itertools
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from tuner.errors import InputError
from tuner.kernels.choosing.decision import DERIVED, sizes
from tuner.kernels.core.layer import ACTIVATIONS, COLUMNS, DTYPES, LAYOUTS, Layer, one_of

_WINDOW = ("kernel", "stride", "dilation")
_TOGETHER: dict[str, tuple[str, ...]] = {name: (f"{name}_h", f"{name}_w") for name in _WINDOW}
_TOGETHER["pad"] = ("pad_top", "pad_bottom", "pad_left", "pad_right")
_WORDS = {"dtype": DTYPES, "layout": LAYOUTS, "activation": ("none", *ACTIVATIONS)}
_RELATIONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "<=": operator.le,
    ">=": operator.ge,
    "%": lambda a, b: a % b == 0,
}
_MOST_ALTERNATIVES = 256


class Condition(NamedTuple):
    column: str
    relation: str  # ==, <=, >=, or % for "is a multiple of"; exported code also has !=
    value: int | str | None


Alternative = tuple[Condition, ...]  # all of which must hold


@dataclass(frozen=True)
class OwnMethod:
    """This is stored about a user's method: a `KernelMethod`, or one whose times were imported."""

    file: str = ""  # that defines it, if it is a `KernelMethod`
    applies: tuple[str, ...] = ()  # it is chosen for a layer that was not measured only if one of these holds

    @cached_property
    def alternatives(self) -> list[Alternative]:
        return [one for text in self.applies for one in parse_conditions(text)]

    def takes(self, layer: Layer, only: Iterable[str] | None = None) -> bool:
        """With `only`, conditions on other columns are taken to hold."""
        known = sizes(layer)
        return holds(self.alternatives, known if only is None else {name: known[name] for name in only})


OwnMethods = Mapping[str, OwnMethod]  # by name


def holds(alternatives: Iterable[Alternative], known: Mapping[str, Any]) -> bool:
    return any(
        all(_RELATIONS[relation](known[column], value) for column, relation, value in one if column in known)
        for one in alternatives
    )


def joined(parts: Iterable[OwnMethods]) -> dict[str, OwnMethod]:
    """Each method may be chosen wherever one of the parts allows it."""
    found: dict[str, OwnMethod] = {}
    for part in {id(part): part for part in parts}.values():
        for name, own in part.items():
            known = found.setdefault(name, own)
            if known is not own:
                found[name] = OwnMethod(known.file or own.file, tuple(sorted({*known.applies, *own.applies})))
    return found


def like(layer: Layer) -> str:
    """Describes the layers, of any size, that a kernel is taken to run on once it has run on this one."""
    window = " ".join(f"{name}={'{}x{}'.format(*getattr(layer, name))}" for name in _WINDOW)
    groups = f"groups={layer.groups}"
    if layer.groups > 1 and layer.group_in_channels == 1:
        groups = f"group_in_channels=1 group_out_channels={layer.group_out_channels}"
    return f"dtype={layer.dtype} layout={layer.layout} {window} {groups}"


def declared(text: str, layer: Layer) -> str:
    """Returns the user's conditions, kept to the layer's type and layout unless they name their own."""
    named = {condition.column for condition in parse_conditions(text)[0]}
    kind = [f"{name}={getattr(layer, name)}" for name in ("dtype", "layout") if name not in named]
    return " ".join([*kind, *_words(text)])


def parse_conditions(text: str) -> list[Alternative]:
    choices = [_choices(word) for word in _words(text)]
    if math.prod(map(len, choices)) > _MOST_ALTERNATIVES:
        raise InputError(f"the conditions have more than {_MOST_ALTERNATIVES} combinations of values")
    return [sum(parts, ()) for parts in itertools.product(*choices)]


def _words(text: str) -> list[str]:
    tight = re.sub(r"\s*([<>=%|])\s*", r"\1", text.lower().replace("\N{MULTIPLICATION SIGN}", "x"))
    return [word for word in re.split(r"[\s,;]+", tight) if word not in ("", "and", "any")]


def _choices(word: str) -> list[Alternative]:
    """Returns an alternative for each of the values between `|`."""
    if multiple := re.fullmatch(r"(\w+)%([1-9]\d{0,8})==?0", word):
        name, relation, values = multiple[1], "%", multiple[2]
    elif compared := re.fullmatch(r"(\w+)(<=|>=|==?)([\w|]+)", word):
        name, relation, values = compared[1], "==" if compared[2] == "=" else compared[2], compared[3]
    else:
        raise InputError(f"{word!r} is no condition such as kernel=3x3, height<=224 or in_channels%4=0")
    name = one_of("column in a condition", name, (*_TOGETHER, *COLUMNS, *DERIVED))
    return [_conditions(name, relation, value) for value in values.split("|")]


def _conditions(name: str, relation: str, value: str) -> Alternative:
    if name in _WORDS and relation == "==":
        word = one_of(name, value, _WORDS[name])
        return (Condition(name, relation, None if word == "none" else word),)
    columns, numbers = _TOGETHER.get(name, (name,)), value.split("x")
    whole = all(re.fullmatch(r"[0-9]{1,9}", number) for number in numbers)
    if name in _WORDS or not whole or len(numbers) not in (1, len(columns)):
        raise InputError(f"{name} cannot be compared with {value!r}")
    return tuple(map(Condition, columns, itertools.repeat(relation), map(int, itertools.cycle(numbers))))
