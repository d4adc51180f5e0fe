"""oneDNN's benchdnn problem descriptors, such as `mb1ic3ih224oc64kh7sh2ph3n"stem"`, and lists of them."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

from tuner.kernels.errors import InputError
from tuner.kernels.layer import Layer
from tuner.kernels.network import Skipped
from tuner.sources.entries import GRADIENT, THREE_D, TRANSPOSED, Entry, note, typed
from tuner.sources.files import at, check_count, lines
from tuner.sources.geometry import span

_KEY = r"(g|mb|ic|oc|[iokspd][dhw])"
_PAIR = re.compile(_KEY + r"([0-9]{1,12})_?")
_PAIRS = re.compile(f"(?:{_PAIR.pattern}){{0,30}}")
_START = re.compile(rf"(?<![^\r\n])[ \t]*(?:--\S+[ \t]+){{0,30}}(?:{_KEY}[0-9]+_?){{2}}")
_WORD = re.compile(r'#.*|(?:"[^"]*"|[^\s#])+')
_NCHW_TAGS = ("abx", "abc", "abcd", "ncw", "nchw")
_DEFAULTS = {"driver": "conv", "mb": "0", "dir": "FWD_I", "dt": "f32", "stag": "axb"}


def looks_like_benchdnn(text: str) -> bool:
    return _START.search(text) is not None


def read_descriptor(text: str) -> list[Entry]:
    """One descriptor from a command line, where the shell has taken the quotes off its name."""
    return [_descriptor(text.strip(), default_name="")]


def read_benchdnn(text: str, source: str) -> Iterator[Entry]:
    """Options such as `--dt=f16` hold for the descriptors after them, as in benchdnn's batch files."""
    options, ignored, count = dict(_DEFAULTS), set[str](), 0
    for number, line in enumerate(lines(text), 1):
        try:
            for word in _WORD.findall(line):
                if word.startswith("--"):
                    _set_option(options, word, ignored)
                elif not word.startswith("#") and word != "\\":
                    for entry in _variants(_descriptor(word, f"line {number}"), options):
                        check_count(count := count + 1, "layers")
                        yield entry
        except InputError as error:
            raise at(f"line {number}", error) from error
    if ignored:
        note(f"{source}: these benchdnn options are ignored: {', '.join(sorted(ignored))}")


def _set_option(options: dict[str, str], word: str, ignored: set[str]) -> None:
    name, _, value = word[2:].partition("=")
    name = "dt" if name == "cfg" else name
    if name == "batch":
        raise InputError(f"--batch is not followed; give {value} as a source of its own")
    if name == "mb" and not re.fullmatch(r"(?:[0-9]{1,12}(?:,[0-9]{1,12})*)?", value):
        raise InputError(f"--mb takes whole numbers, not {value!r}")
    if name == "reset":
        options.update(_DEFAULTS, driver=options["driver"])
    elif name in ("conv", "deconv"):
        options["driver"] = name
    elif name in _DEFAULTS:
        options[name] = value or _DEFAULTS[name]
    else:
        ignored.add(f"--{name}")


def _variants(entry: Layer | Skipped, options: dict[str, str]) -> Iterator[Entry]:
    """An option may list several values, and every combination is a problem."""
    if options["driver"] == "deconv":
        yield Skipped(entry.name, TRANSPOSED, entry.count)
    elif isinstance(entry, Skipped) or options == _DEFAULTS:
        yield entry
    else:
        values = [dict.fromkeys(options[name].split(",")) for name in ("mb", "dir", "dt", "stag")]
        for batch, direction, types, tag in itertools.product(*values):
            if direction.upper().startswith("BWD"):
                yield Skipped(f"{entry.name} ({direction})", GRADIENT, entry.count)
                continue
            layout = "nchw" if tag in _NCHW_TAGS else "nhwc"
            bias = direction.upper() == "FWD_B"
            dtype = re.split(r"(?<=[0-9])(?=bf|[fsu])|:", types)[0]  # the input's, in u8s8u8 or u8:s8:u8
            layer = replace(entry, batch=int(batch) or entry.batch, bias=bias, layout=layout)
            yield typed(layer, dtype)


def _descriptor(word: str, default_name: str) -> Layer | Skipped:
    rest = _PAIRS.sub("", word, count=1)
    if rest == word or rest[:1] not in ("", "n"):
        raise InputError(f"cannot read {rest!r}; a descriptor is keys and numbers, as in mb1ic3ih224oc64kh7")
    if rest.count('"') % 2:
        raise InputError(f"the name {rest[1:]} lacks a closing quote")
    pairs = _PAIR.findall(word[: len(word) - len(rest)])
    keys = {key: int(number) for key, number in pairs}
    if len(keys) < len(pairs):
        raise InputError(f"{word} gives a key twice")
    name, count = rest[1:].replace('"', ""), 1
    if repeated := re.fullmatch(r"(.*)\*([0-9]{1,12})", name):
        name, count = repeated[1], int(repeated[2])
    name = name or default_name

    axes = {key[1:] for key in keys} & {"d", "h", "w"}
    needed = ["ic", "oc", *(key + axis for axis in sorted(axes) or "h" for key in "ik")]
    if missing := [key for key in needed if key not in keys]:
        raise InputError(f"{word} lacks {', '.join(missing)}")
    if "d" in axes:
        return Skipped(name or word, THREE_D, count)
    rows = _axis(keys, "h") if "h" in axes else (1, 1, 1, 1, 0, 0)
    columns = _axis(keys, "w") if "w" in axes else rows
    size, kernel, stride, dilation, (top, left), (bottom, right) = zip(rows, columns, strict=True)
    return Layer(
        *size,
        in_channels=keys["ic"],
        out_channels=keys["oc"],
        kernel=kernel,
        batch=keys.get("mb", 2),
        stride=stride,
        padding=(top, bottom, left, right),
        dilation=dilation,
        groups=keys.get("g", 1),
        name=name,
        count=count,
    )


def _axis(keys: dict[str, int], axis: str) -> tuple[int, int, int, int, int, int]:
    """Input size, kernel, stride, dilation, and the padding before and after."""
    size, kernel, output = keys["i" + axis], keys["k" + axis], keys.get("o" + axis)
    stride, dilation = keys.get("s" + axis, 1), keys.get("d" + axis, 0) + 1
    if not output:
        return size, kernel, stride, dilation, keys.get("p" + axis, 0), keys.get("p" + axis, 0)
    total = (output - 1) * stride - size + span(kernel, dilation)
    before = keys.get("p" + axis, int(total / 2))
    after = total - before
    if before < 0:  # negative padding crops the input
        size, before = size + before, 0
    # Up to stride - 1 more pixels at the far side are never read. Even padding, or none, is how other
    # sources state such a layer, and the same computation should be the same layer.
    after = next((even for even in (before, 0) if 0 <= even - after < stride), after)
    return size + min(after, 0), kernel, stride, dilation, before, max(after, 0)
