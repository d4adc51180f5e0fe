"""The names by which a database's networks are shown and chosen. The stored ones may be whole paths."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from tuner.db.devices import IMPORTED_SET
from tuner.errors import InputError
from tuner.kernels.core.network import Network
from tuner.paths import file_labels

_ORIGIN = re.compile(r" \(from ((?:/|\\\\|[A-Za-z]:\\|\w+://).*?)\)(?= \(from |\Z)", re.DOTALL)
# It follows a file's name, as in `net.onnx (whole, in/put=1x3, f32)`. Only an input's name may hold a slash.
_VARIANT = re.compile(r" \((?:[^()/\\]*|(?:[^()]|\([^()]*\))*=[\dx]+(?:, \w+)*)\)\Z")
_FILE = re.compile(r"^[/\\~.]|^[A-Za-z]:|\.[A-Za-z]\w*\Z")


class _Name(NamedTuple):
    head: str  # what comes before the file, if anything
    file: str
    variant: str
    origins: list[str]  # the databases that it was merged from

    @classmethod
    def of(cls, name: str) -> "_Name":
        head = IMPORTED_SET if name.startswith(IMPORTED_SET) else ""
        rest = _ORIGIN.sub("", name.removeprefix(head))
        file = _VARIANT.sub("", rest)
        if head and not _FILE.search(file):  # a name of the user's own, such as `google/vit`
            return cls(head + rest, "", "", _ORIGIN.findall(name))
        return cls(head, file, rest[len(file) :], _ORIGIN.findall(name))


def network_labels(names: Collection[str]) -> dict[str, str]:
    """Maps each name to one that is still distinct, but has only the folders that tell two files apart."""
    split = {name: _Name.of(name) for name in names}
    files = {
        head: file_labels(one.file for one in split.values() if one.head == head)
        for head in {one.head for one in split.values()}
    }
    origins = file_labels(origin for one in split.values() for origin in one.origins)
    return {
        name: head + files[head][file] + variant + "".join(f" (from {origins[one]})" for one in merged)
        for name, (head, file, variant, merged) in split.items()
    }


def labelled(networks: Sequence[Network], sets: Sequence[str] = ()) -> list[Network]:
    """Returns those of a database's networks that `sets` name, or else all of them, under their labels."""
    labels = network_labels([one.name for one in networks])
    chosen = {name for text in sets for name in _named(text, labels)}
    return [replace(one, name=labels[one.name]) for one in networks if one.name in chosen or not sets]


def set_labels(networks: Sequence[Network], sets: Sequence[str]) -> list[str]:
    """Spells the same choice of networks without any folder that their labels lack."""
    spelt = (
        [one.name for one in labelled(networks, [text])] if re.search(r"[/\\]", text) else [text]
        for text in sets
    )
    return [label for own in spelt for label in own]


def _named(text: str, labels: dict[str, str]) -> list[str]:
    """A label counts before a stored name. Either also takes in its variants, such as `vgg16 (f16)`."""
    if not labels:
        raise InputError("--set has nothing to choose from, as no sets are stored here; a table keeps none")
    for spellings in (labels.values(), labels):
        pairs = zip(labels, spellings, strict=True)
        if found := [name for name, spelt in pairs if _compared(spelt).startswith(_compared(text))]:
            return found
    raise InputError(f"the database has no set {text!r}; it has {', '.join(map(repr, labels.values()))}")


def _compared(name: str) -> str:
    return f"{name.lower().replace(os.sep, '/')} ("
