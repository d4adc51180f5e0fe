"""Makes short names for layers and networks, which stay distinct and which `--layer` finds again."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache
from itertools import pairwise

from tuner.db.network_names import network_labels as network_labels
from tuner.kernels.core.problem import Problem, StepProblem
from tuner.reports.output import slug

Labeller = Callable[[Problem], str]

GAP = "..."
_LENGTH = 30


def names_of(layer: Problem) -> list[str]:
    """Equal layers are merged into one, which keeps all their names."""
    return layer.name.split(" | ") if layer.name else []


def short_label(layer: Problem, shorten: Callable[[str], str] = str) -> str:
    """Returns a merged layer's first name, or else its shape. Other types and layouts share names."""
    if not layer.name:
        return layer.describe()
    variant = [
        word for word in (layer.dtype, getattr(layer, "layout", "nhwc")) if word not in ("f32", "nhwc")
    ]
    return " ".join([first_name(layer, shorten), *variant])


def full_description(problem: Problem) -> str:
    """Two steps can have one description, so a step's is followed by the start of its key."""
    return problem.describe() + (f" ({problem.key[:8]})" if isinstance(problem, StepProblem) else "")


def file_stem(problem: Problem) -> str:
    """A step's description lists its whole formula, which can be too long for a file's name."""
    stem = slug(problem.describe())
    return f"{stem[:80]}-{problem.key[:8]}" if isinstance(problem, StepProblem) else stem


def first_name(layer: Problem, shorten: Callable[[str], str]) -> str:
    first, *others = layer.name.split(" | ")
    return shorten(first) + f" (+{len(others)})" * bool(others)


def labeller(layers: Collection[Problem]) -> Labeller:
    """Each of these distinct layers gets a label of its own. Namesakes add what sets their shapes apart."""
    shorten = shortener(layers)
    namesakes = defaultdict(list)
    for layer in layers:
        namesakes[short_label(layer, shorten)].append(layer)
    labels = {}
    for label, group in namesakes.items():
        shared = set.intersection(*(set(layer.describe().split()) for layer in group))
        for layer in group:
            own = [word for word in layer.describe().split() if word not in shared]
            if isinstance(layer, StepProblem) and len(group) > 1:  # its words make sense only together
                own = [f"({layer.description})"]
            labels[layer] = " ".join([label, *own])
    return labels.__getitem__


def shortener(layers: Iterable[Problem]) -> Callable[[str], str]:
    """A name is cut only in a way that fits no other of these layers' first names, or else stays long."""
    names = {without_repeats(name) for layer in layers for name in names_of(layer)[:1]}

    @cache
    def shorten(name: str) -> str:
        name = without_repeats(name)
        for head, middle, tail in _cuts(name) if len(name) > _LENGTH else ():
            alike = (one for one in names if one.startswith(head) and one.endswith(tail) and middle in one)
            if all(one == name for one in alike):
                return GAP + middle + GAP if middle else head + GAP + tail
        return name

    return shorten


def has_name(layer: Problem, text: str) -> bool:
    """Tells whether a name, as given or as shortened, holds the text in any case. `...` is any text."""
    for name in names_of(layer):
        for spelling in (name.lower(), without_repeats(name).lower()):
            if all(part in spelling for part in text.lower().split(GAP)):
                return True
    return False


def without_repeats(name: str) -> str:
    """PyTorch's exporter repeats each scope: `/layer3/layer3.1/conv2/Conv` becomes `layer3.1/conv2/Conv`."""
    if not name.startswith("/"):
        return name
    scopes = [*name[1:].split("/"), ""]
    return "/".join(scope for scope, inner in pairwise(scopes) if not inner.startswith(f"{scope}.")) or name


def _cuts(name: str) -> Iterator[tuple[str, str, str]]:
    """Yields what to keep of the name's start, middle and end. The easiest to read come first."""
    kept = _LENGTH - len(GAP)
    for head in (kept // 2, kept, 0):
        yield name[:head], "", name[len(name) - kept + head :]
    window = kept - len(GAP)
    for scope in name.split("/")[1:-1]:
        if len(scope) + 2 <= window:
            yield "", f"/{scope}/", ""
    for start in range(window // 2, len(name) - window, window // 2):
        yield "", name[start : start + window], ""
