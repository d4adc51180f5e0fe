"""Writes tables as a Python module or a C header that needs nothing of ours.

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
from tuner.kernels.core import layer
from tuner.kernels.core.space import format_params
from tuner.kernels.methods.registry import METHOD_NAMES
from tuner.reports.analysis.lookup_logic import PRODUCTS, SIZES, Demand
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
    member: str  # comes before the name of one of the layer's sizes
    constant: Callable[[str | None], str]  # spells a type, a layout or an activation
    string: Callable[[str], str]


def c_string(text: str) -> str:
    """Escapes all but plain characters in octal, so no quote, trigraph or comment mark can act."""
    plain = re.compile(r"[A-Za-z0-9 _=.,:()+-]")
    return '"' + "".join(chr(b) if plain.match(chr(b)) else f"\\{b:03o}" for b in text.encode()) + '"'


def _c_constant(name: str | None) -> str:
    return "TUNER_" + re.sub(r"[^A-Z0-9]", "_", (name or "no_activation").upper())


_LANGUAGES = {
    "python": _Language("table.py.jinja", " and ", " or ", "s.", ascii, ascii),
    "c": _Language("table.h.jinja", " && ", " || ", "s->", _c_constant, c_string),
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
        "met": partial(_met, language=language),
        "alternative": partial(_alternative, language=language),
        "params": format_params,
        "literal": ascii,
    }
    methods = in_order([*METHOD_NAMES, *(method for results in devices for method in results.methods)])
    if len(set(map(_c_constant, methods))) < len(methods):
        raise InputError(f"two of {', '.join(methods)} differ only in spelling; leave one out with --method")
    return environment.get_template(language.template).render(
        version=VERSION,
        limits=tables[0].limits,
        devices=[
            {
                "label": results.label,
                "target": table.target,
                "checked": not table.target.imported,
                "entries": [
                    (one, _choices(table, one), list(table.networks.get(one, ()))) for one in table.measured
                ],
            }
            for results, table in zip(devices, tables, strict=True)
        ],
        dispatch=make_dispatch(devices, tables),
        methods=methods,
        sizes=SIZES,
        products=PRODUCTS,
        layer=layer,
    )


def _choices(table: Table, measured: layer.Layer) -> list[Choice]:
    """Lists the table's answer, and then the other methods that worked on the layer, the fastest first."""
    first = table.lookup(measured)
    return [first, *(one for one in table.measured[measured] if one.method != first.method)]


def _alternative(conditions: Alternative, language: _Language) -> str:
    def test(column: str, relation: str, value: int | str | None) -> str:
        spelt = value if isinstance(value, int) else language.constant(value)
        return f"{language.member}{column} {relation} {spelt}" + " == 0" * (relation == "%")

    return f"({language.both.join(test(*one) for one in conditions) or 1})"


def _met(demands: Sequence[Demand], language: _Language) -> str:
    """Spells the test that a layer meets every demand, with each alternative on a line of its own."""
    either, both = f"\n{' ' * 15}{language.either}", f"\n{' ' * 11}{language.both}"
    tests = (either.join(_alternative(one, language) for one in demand.alternatives) for demand in demands)
    return both.join(f"({test or 0})" for test in tests) or "1"
