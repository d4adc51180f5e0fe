"""oneDNN's benchdnn problem descriptors, such as `mb1ic3ih224oc64kh7sh2ph3n"stem"`, and lists of them."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tuner.entries import GRADIENT, THREE_D, TRANSPOSED, Entry, note, typed
from tuner.errors import InputError
from tuner.files import at, check_count, lines
from tuner.kernels.core.layer import Layer, span
from tuner.kernels.core.network import Skipped

_KEY = r"(g|mb|ic|oc|[iokspd][dhw])"
_PAIR = re.compile(_KEY + r"([0-9]{1,12})_?")
_PAIRS = re.compile(f"(?:{_PAIR.pattern}){{0,30}}")
# A shell line as far as the program's name: a prompt, variables, a launcher and a path may come first.
_PROGRAM = r'[ \t]{0,80}(?![-#\s])(?:(?![ \t]#)[^"\r\n]){0,400}?benchdnn(?:\.exe)?(?=[ \t]+[-\\])'
_COMMAND = re.compile(_PROGRAM)
_DESCRIPTOR = re.compile(rf"[ \t]*(?:{_KEY}[0-9]+_?){{2}}")
_START = re.compile(
    rf"(?<![^\r\n])(?:{_PROGRAM}|[ \t]*(?:-\S+[ \t]+){{0,30}}(?:--batch=|(?:{_KEY}[0-9]+_?){{2}}))"
)
# A comment is passed over, and so is a pipe or redirection that no descriptor follows.
_WORD = re.compile(r'#.*|(?:[12&]?>|\|)(?!.*ic[0-9]).*|((?:"[^"]*"|[^\s#])+)')
_NCHW_TAGS = ("abx", "abc", "abcd", "abcde", "ncw", "nchw", "ncdhw")
_POST_OPS = {
    r"(eltwise_)?relu(:0(\.0*)?)?": "relu",
    r"(eltwise_)?relu:[0-9.]+": "leaky_relu",
    r"(eltwise_)?clip(_v2)?:0(\.0*)?:6(\.0*)?": "relu6",
    r"prelu(:common|:per_oc)?": "prelu",
}
_DEFAULTS = {"mb": "0", "dir": "FWD_I", "dt": "f32", "stag": "axb", "bia-dt": "undef", "attr-post-ops": ""}
_UNUSED_AT = {"s": 1}  # a key with this value, or else 0, does not give a problem its axis
_NOT_FORWARD = "a likely transposed convolution, since no ordinary padding gives its output size"


class _Axis(NamedTuple):
    size: int = 1
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0  # negative where the output stops short of the input's end

    @property
    def flat(self) -> bool:
        return (self.size, self.kernel, self.before, self.after) == (1, 1, 0, 0)


def looks_like_benchdnn(text: str) -> bool:
    return _START.search(text) is not None


def read_argument(text: str) -> Iterator[Entry]:
    """Reads a whole benchdnn command, or one descriptor, whose name the shell has unquoted."""
    if _DESCRIPTOR.match(text):
        yield _descriptor(text.strip(), "", text, transposed=False)
    else:
        yield from read_benchdnn(text, text)


def read_benchdnn(text: str, source: str) -> Iterator[Entry]:
    """Options such as `--dt=f16` hold for the descriptors after them, as in benchdnn's batch files."""
    options, transposed, ignored, count = dict(_DEFAULTS), False, set[str](), 0
    for number, line in enumerate(lines(text), 1):
        if command := "benchdnn" in line and _COMMAND.match(line):
            line, options, transposed = line[command.end() :], dict(_DEFAULTS), False
        try:
            for word in (_unquoted(found[1]) for found in _WORD.finditer(line) if found[1]):
                if word in ("--conv", "--deconv"):
                    transposed = word == "--deconv"
                elif re.match(r"--|-v[0-9]", word):
                    _set_option(options, word, ignored)
                elif word != "\\":
                    entry = _descriptor(word, f"line {number}", source, transposed=transposed)
                    for variant in _variants(entry, options):
                        check_count(count := count + 1, "layers")
                        yield variant
        except InputError as error:
            raise at(f"line {number}", error) from error
    if ignored:
        note(f"{source}: these benchdnn options are ignored: {', '.join(sorted(ignored))}")


def _unquoted(word: str) -> str:
    return word[1:-1] if word[:1] in ("'", '"') and word[1:].endswith(word[0]) else word


def _set_option(options: dict[str, str], word: str, ignored: set[str]) -> None:
    flag, _, value = word.partition("=")
    name, value = "dt" if flag == "--cfg" else flag[2:].replace("_", "-"), _unquoted(value)
    if name == "batch":
        raise InputError(f"--batch is not followed; give {value} as a source of its own")
    if name == "mb" and not re.fullmatch(r"(?:[0-9]{1,12}(?:,[0-9]{1,12})*)?", value):
        raise InputError(f"--mb takes whole numbers, not {value!r}")
    if name == "attr-post-ops":
        for chain in filter(None, value.split(",")):
            if unread := chain.partition("+")[2] if _activation(chain) else chain:
                ignored.add(f"{unread} in {flag}")
    if name == "reset":
        options.update(_DEFAULTS)
    elif name in _DEFAULTS:
        options[name] = value or _DEFAULTS[name]
    else:
        ignored.add(flag)


def _activation(post_ops: str) -> str | None:
    """Returns the activation that comes straight after the convolution, in a chain such as `relu+sum`."""
    first = post_ops.partition("+")[0].lower()
    return next((kind for pattern, kind in _POST_OPS.items() if re.fullmatch(pattern, first)), None)


def _variants(entry: Layer | Skipped, options: dict[str, str]) -> Iterator[Entry]:
    """An option may list several values, and every combination is a problem."""
    if isinstance(entry, Skipped) or options == _DEFAULTS:
        yield entry
        return
    values = [dict.fromkeys(options[name].split(",")) for name in _DEFAULTS]
    for batch, direction, types, tag, bias_type, post_ops in itertools.product(*values):
        if direction.upper().startswith("BWD"):
            yield Skipped(f"{entry.name} ({direction})", GRADIENT, entry.count)
            continue
        layer = replace(
            entry,
            batch=int(batch) or entry.batch,
            layout="nchw" if tag in _NCHW_TAGS else "nhwc",
            bias=direction.upper() == "FWD_B" or bias_type.lower() != "undef",
            activation=_activation(post_ops) if post_ops else None,
        )
        dtype = re.split(r"(?<=[0-9])(?=bf|[fsu])|:", types)[0]  # the input's, in u8s8u8 or u8:s8:u8
        yield typed(layer, dtype)


def _descriptor(word: str, default_name: str, source: str, *, transposed: bool) -> Layer | Skipped:
    keys, name, count = _parse(word)
    name = name or default_name
    used = {key[1:] for key, value in keys.items() if value != _UNUSED_AT.get(key[0], 0)}
    given = [axis for axis in "dhw" if axis in used]
    needed = ["ic", "oc", *(key + axis for axis in given or "h" for key in "ik")]
    if missing := [key for key in needed if key not in keys]:
        raise InputError(f"{word} lacks {', '.join(missing)}")
    if transposed:
        return Skipped(name or word, TRANSPOSED, count)

    axes: list[_Axis] = []
    for letter in "dhw":  # an axis that is not given repeats the one before it
        axes.append(_axis(keys, letter) if letter in (given or "h") else axes[-1] if axes else _Axis())
    if any(_overpadded(keys, letter, axes["dhw".index(letter)]) for letter in given):
        return Skipped(name or word, _NOT_FORWARD, count)
    if not (flat := [axis for axis in axes if axis.flat]):
        return Skipped(name or word, THREE_D, count)
    axes.remove(flat[0])
    size, kernel, stride, dilation, (top, left), (bottom, right) = zip(*axes, strict=True)
    layer = Layer(
        height=size[0] + min(bottom, 0),
        width=size[1] + min(right, 0),
        in_channels=keys["ic"],
        out_channels=keys["oc"],
        kernel=kernel,
        batch=keys.get("mb", 2),
        stride=stride,
        padding=(top, max(bottom, 0), left, max(right, 0)),
        dilation=dilation,
        groups=keys.get("g", 1),
        name=name,
        count=count,
    )
    if min(bottom, right) < 0:
        note(
            f"{source}: no padding gives an output as small as that of {name or word}, "
            f"so its input is cropped to {layer.height}x{layer.width}"
        )
    return layer


def _parse(word: str) -> tuple[dict[str, int], str, int]:
    """Returns the keys, the name and the count. A name such as `a*5&b` lists every use of the layer."""
    rest = _PAIRS.sub("", word, count=1)
    if rest == word or rest[:1] not in ("", "n"):
        raise InputError(f"cannot read {rest!r}; a descriptor is keys and numbers, as in mb1ic3ih224oc64kh7")
    if rest.count('"') % 2:
        raise InputError(f"the name {rest[1:]} lacks a closing quote")
    pairs = _PAIR.findall(word[: len(word) - len(rest)])
    keys = {key: int(number) for key, number in pairs}
    if len(keys) < len(pairs):
        raise InputError(f"{word} gives a key twice")
    names, count = [], 0
    for use in rest[1:].replace('"', "").split("&"):
        repeated = re.fullmatch(r"(.*)\*([0-9]{1,12})", use)
        names.append(repeated[1] if repeated else use)
        count += int(repeated[2]) if repeated else 1
    return keys, "&".join(names), count


def _axis(keys: dict[str, int], letter: str) -> _Axis:
    size, kernel, output = keys["i" + letter], keys["k" + letter], keys.get("o" + letter)
    stride, dilation = keys.get("s" + letter, 1), keys.get("d" + letter, 0) + 1
    if min(size, kernel, stride) < 1:
        raise InputError(f"i{letter}, k{letter} and s{letter} must be from 1 up")
    if not output:
        return _Axis(size, kernel, stride, dilation, keys.get("p" + letter, 0), keys.get("p" + letter, 0))
    total = (output - 1) * stride - size + span(kernel, dilation)
    before = keys.get("p" + letter, int(total / 2))
    after = total - before
    if before < 0:  # negative padding crops the input
        size, before = size + before, 0
    # Up to stride - 1 more pixels at the far side are never read. Even padding, or none, is how other
    # sources state such a layer, and the same computation should be the same layer.
    after = next((even for even in (before, 0) if 0 <= even - after < stride), after)
    return _Axis(size, kernel, stride, dilation, before, after)


def _overpadded(keys: dict[str, int], letter: str, axis: _Axis) -> bool:
    """Says whether padding that was not asked for is all that the last output reads, or enlarges a side."""
    reads_no_input = axis.after >= span(axis.kernel, axis.dilation) and axis.after > keys.get("p" + letter, 0)
    return reads_no_input or (keys.get("o" + letter, 0) > axis.size and axis.after > axis.before + 1)
