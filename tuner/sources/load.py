"""From what the user typed to networks: telling sources apart, naming them, and overriding types."""

import difflib
import itertools
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from tuner.kernels.errors import InputError
from tuner.kernels.layer import DTYPES, LAYOUTS, Layer, one_of
from tuner.kernels.network import Network
from tuner.sources.builtin import SETS, set_named, set_path
from tuner.sources.entries import Entry, gather
from tuner.sources.files import located
from tuner.sources.table import read_rows

Source = str | os.PathLike[str]


def load_networks(
    sources: Sequence[Source],
    *,
    dtypes: Sequence[str] = (),
    layouts: Sequence[str] = (),
    inputs: Sequence[str] = (),
) -> list[Network]:
    dtypes = [one_of("type", dtype, DTYPES) for dtype in dtypes]
    layouts = [one_of("layout", layout, LAYOUTS) for layout in layouts]
    networks: dict[str, Network] = {}
    for source in sources:
        name, entries = _read(source)
        with located(source):
            network = gather(name, entries, retyped=bool(dtypes))
        for dtype, layout in itertools.product(dtypes or [""], layouts or [""]):
            variant = _overridden(network, dtype=dtype, layout=layout)
            networks.setdefault(variant.name, variant)
    return list(networks.values())


def read_layers(source: Source) -> list[Layer]:
    return list(load_networks([source])[0].layers)


def _read(source: Source) -> tuple[str, Iterable[Entry]]:
    if isinstance(source, str) and (name := set_named(source)):
        return name, [row.layer for row in read_rows(set_path(name))]
    if os.path.exists(source):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        return _file_name(Path(source)), [row.layer for row in read_rows(source)]
    close = difflib.get_close_matches(str(source).lower(), SETS, n=1)
    hint = f"did you mean {close[0]}?" if close else "`tuner layers` lists the sets"
    raise InputError(f"{str(source)!r} is no file and no built-in set; {hint}")


def _file_name(path: Path) -> str:
    """The same for every way to type one path, and never that of another file or of a built-in set."""
    path = path.parent.resolve() / path.name
    name = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    return f"./{name}" if set_named(name) else name


def _overridden(network: Network, **wanted: str) -> Network:
    """The name tells what was changed, so `vgg16` stays apart from `vgg16 (f16)` in one database."""
    changes = {
        field: value
        for field, value in wanted.items()
        if value and any(getattr(layer, field) != value for layer in network.layers)
    }
    if not changes:
        return network
    layers = tuple(replace(layer, **changes) for layer in network.layers)  # type: ignore[arg-type]
    return replace(network, name=f"{network.name} ({', '.join(changes.values())})", layers=layers)
