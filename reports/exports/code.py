"""Tables as a Python module or a C header that needs nothing of ours.

Text from users and drivers reaches the templates only through the `string` filter, and never a comment.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jinja2

from tuner.errors import InputError
from tuner.kernels.choosing.conditions import Alternative
from tuner.kernels.choosing.decision import FEATURES
from tuner.kernels.core import layer
from tuner.kernels.core.method import Requirement
from tuner.kernels.core.space import format_params
from tuner.kernels.methods.defaults import default_name, default_tree
from tuner.kernels.methods.registry import METHOD_NAMES, METHODS
from tuner.reports.exports.dispatch import make_dispatch
from tuner.results.devices import DeviceResults
from tuner.results.layers import in_order
from tuner.table.choice import Choice
from tuner.table.table import Table

VERSION = 1


@dataclass(frozen=True)
class _Language:
    template: str
    both: str
    either: str
    negation: str
    member: str  # comes before the name of one of the layer's sizes
    constant: Callable[[str | None], str]  # spells a type, a layout or an activation
    string: Callable[[str], str]


def c_string(text: str) -> str:
    """Octal escapes for all but plain characters, so no quote, trigraph or comment mark can act."""
    plain = re.compile(r"[A-Za-z0-9 _=.,:()+-]")
    return '"' + "".join(chr(b) if plain.match(chr(b)) else f"\\{b:03o}" for b in text.encode()) + '"'


def _c_constant(name: str | None) -> str:
    return "TUNER_" + re.sub(r"[^A-Z0-9]", "_", (name or "no_activation").upper())


_LANGUAGES = {
    "python": _Language("table.py.jinja", " and ", " or ", "not ", "s.", ascii, ascii),
    "c": _Language("table.h.jinja", " && ", " || ", "!", "s->", _c_constant, c_string),
}


def generate(format_: str, devices: Sequence[DeviceResults], tables: Sequence[Table]) -> str:
    language = _LANGUAGES[format_]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "string": language.string,
        "constant": language.constant,
        "condition": partial(_condition, language=language),
        "alternative": partial(_alternative, language=language),
        "params": format_params,
        "literal": ascii,
        "default_name": default_name,
    }
    dispatch = make_dispatch(devices, tables)
    targets = [function.default for function in dispatch.functions if function.default]
    methods = in_order([*METHOD_NAMES, *(method for results in devices for method in results.methods)])
    if len(set(map(_c_constant, methods))) < len(methods):
        raise InputError(f"two of {', '.join(methods)} differ only in spelling; leave one out with --method")
    allowed = tables[0].methods
    return environment.get_template(language.template).render(
        version=VERSION,
        limits=tables[0].limits,
        devices=[
            {
                "label": results.label,
                "target": table.target,
                "checked": not table.target.imported,
                "entries": [
                    (one, _choices(table, one), table.networks.get(one, ())) for one in table.measured
                ],
            }
            for results, table in zip(devices, tables, strict=True)
        ],
        dispatch=dispatch,
        defaults={default_name(one): (default_tree(one, "f32"), default_tree(one, "f16")) for one in targets},
        ours=METHOD_NAMES,
        methods=methods,
        offered=lambda names: [name for name in names if name in allowed or not allowed],
        requirements={name: method.requirements for name, method in METHODS.items() if method.requirements},
        features={name: factors for name, factors in FEATURES.items() if len(factors) > 1},
        layer=layer,
    )


def _choices(table: Table, measured: layer.Layer) -> list[Choice]:
    """The table's answer, and then the other methods that worked on the layer, the fastest first."""
    first = table.lookup(measured)
    return [first, *(one for one in table.measured[measured] if one.method != first.method)]


def _alternative(conditions: Alternative, language: _Language) -> str:
    def test(column: str, relation: str, value: int | str | None) -> str:
        spelt = value if isinstance(value, int) else language.constant(value)
        return f"{language.member}{column} {relation} {spelt}" + " == 0" * (relation == "%")

    return f"({language.both.join(test(*one) for one in conditions) or 1})"


def _condition(need: Requirement, language: _Language) -> str:
    def equals(column: str, value: int | str) -> str:
        return f"{language.member}{column} == {language.constant(value) if isinstance(value, str) else value}"

    def any_of(options: Sequence[tuple[int | str, ...]]) -> str:
        tests = [language.both.join(map(equals, need.columns, values)) for values in options]
        several = len(need.columns) > 1 and len(tests) > 1
        return "(" + f"\n{' ' * 15}{language.either}".join(f"({t})" if several else t for t in tests) + ")"

    parts = [any_of(need.allowed)] if need.allowed else []
    if need.refused:
        parts.append(language.negation + any_of(need.refused))
    if need.at_most is not None:
        parts += [f"{language.member}{column} <= {need.at_most}" for column in need.columns]
    return language.both.join(parts)
