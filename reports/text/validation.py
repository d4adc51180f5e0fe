"""`tuner validate` says which methods accept which layers."""

from collections.abc import Iterable, Sequence

from tuner.errors import NotApplicable
from tuner.escape import terminal_text
from tuner.kernels.core.layer import Layer
from tuner.kernels.methods.registry import METHOD_NAMES, find_method, validate


def validation_lines(layers: Iterable[Layer], methods: Sequence[str]) -> tuple[list[str], bool]:
    """Returns a line for each layer and method, and whether all of `methods` accept every layer."""
    names = dict.fromkeys(find_method(name).name for name in methods or METHOD_NAMES)
    lines, accepted = [], True
    for layer in layers:
        for method in names:
            try:
                validate(layer, method)
                verdict = "ok"
            except NotApplicable as refusal:
                verdict = f"refused at {refusal.stage}: {refusal.reason}"
                accepted = not methods
            lines.append(f"{terminal_text(layer.label)}: {method}: {verdict}")
    return lines, accepted
