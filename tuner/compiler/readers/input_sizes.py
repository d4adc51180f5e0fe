"""The sizes of a model's inputs: what it stores, what `--input` says, and what stays open."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tuner.entries import note
from tuner.errors import InputError
from tuner.escape import command_text
from tuner.kernels.core.layer import MAX_ELEMENTS, MAX_SIZE
from tuner.kernels.core.network import Skipped

OpenShape = tuple[int | None, ...]  # None is an open size
MAX_VALUE_ELEMENTS = 64  # of a tensor whose values are followed: more than any list of sizes, pads or scales


@dataclass(frozen=True)
class Lost:
    """A tensor's size is unknown from this operator on, which may have refused these operands."""

    operator: str
    refused: tuple[OpenShape, ...] = ()


def parse_inputs(flags: Sequence[str]) -> dict[str, OpenShape]:
    """Sizes by input name. The name may be left out, and is then "", for a model with one input."""
    given: dict[str, OpenShape] = {}
    for flag in flags:
        for name, shape in _shapes(flag).items():
            if not all(1 <= size <= MAX_SIZE for size in shape) or math.prod(shape) > MAX_ELEMENTS:
                raise InputError(
                    f"--input {flag!r}: sizes go from 1 to {MAX_SIZE:,}, and {MAX_ELEMENTS:,} elements in all"
                )
            if given.setdefault(name, shape) != shape:
                raise InputError(f"--input gives two sizes for {name or 'the input'!r}")
    return given


def _shapes(flag: str) -> dict[str, tuple[int, ...]]:
    from tuner.compiler.readers.input_files import read_arrays  # a list of layers needs no NumPy

    if arrays := read_arrays(flag):
        return {name: x.shape for name, x in arrays.items()}
    name, _, text = (part.strip() for part in flag.rpartition("="))
    parts = re.split(r"[xX,*\N{MULTIPLICATION SIGN}]", text.strip("()[]"))
    if not all(re.fullmatch(r"\s*[0-9]{1,12}\s*", part) for part in parts):
        raise InputError(f"--input is written like NAME=1x3x224x224, NAME=FILE.npy or FILE.npz, not {flag!r}")
    return {name: tuple(map(int, parts))}


def format_shape(shape: OpenShape) -> str:
    return "x".join("?" if size is None else str(size) for size in shape)


class InputSizes:
    """Settles the inputs of one model, and remembers what the messages about them need."""

    def __init__(self, given: Mapping[str, OpenShape], source: str) -> None:
        self.given, self.source = given, source
        self.names: list[str] = []
        self.used: set[str] = set()  # keys of `given`
        self.changed: dict[str, OpenShape] = {}  # inputs that `given` made other than they would have been
        self._open: dict[str, OpenShape | None] = {}

    def settle(self, stored: Mapping[str, OpenShape | None]) -> dict[str, OpenShape | None]:
        """Returns the shapes to run with. None stands for an input whose rank is not even known."""
        self.names += stored
        settled = {}
        for name, shape in stored.items():
            key = "" if len(stored) == 1 and name not in self.given else name
            # A lone axis is no batch: it may be the samples of a waveform.
            own = (1, *shape[1:]) if shape and len(shape) > 1 and shape[0] is None else shape
            settled[name] = wanted = self.given.get(key, own)
            if key in self.given:
                self._accept(key, name, shape, own)
            elif own != shape and own and None not in own:
                note(f"{self.source}: an open batch is taken as 1; {_flag(name, own)} sets it")
            if wanted is None or None in wanted:
                self._open[name] = wanted
        return settled

    def require_settled(self) -> None:
        if self._open:
            flags = " ".join(_flag(name, shape) for name, shape in self._open.items())
            raise InputError(f"the model leaves its input size open; add {flags} with a number for each ?")

    def unsized(self, name: str, lost: Lost) -> Skipped:
        """A convolution of unknown size is left out, unless the inputs are the cause and can be mended."""
        self.require_settled()
        if lost.refused and self.changed:
            operands = " and ".join(map(format_shape, filter(None, lost.refused)))
            raise InputError(f"the model cannot run at the size of --input: {lost.operator} gets {operands}")
        return Skipped(name, f"a layer whose size is unknown after {lost.operator}")

    def _accept(self, key: str, name: str, stored: OpenShape | None, own: OpenShape | None) -> None:
        wanted = self.given[key]
        self.used.add(key)
        if wanted != own:
            self.changed[name] = wanted
        if stored is None:
            return
        if len(stored) != len(wanted):
            raise InputError(
                f"{name} has {len(stored)} axes ({format_shape(stored)}), but --input gives {len(wanted)}"
            )
        if not agrees(stored, wanted):
            note(f"{self.source}: {name} is fixed at {format_shape(stored)}; --input overrides that")


def agrees(a: OpenShape, b: OpenShape) -> bool:
    return len(a) == len(b) and all(x == y or x is None or y is None for x, y in zip(a, b, strict=True))


def _flag(name: str, shape: OpenShape | None) -> str:
    return f"--input {command_text([name])}={format_shape(shape or (1, None, None, None))}"
