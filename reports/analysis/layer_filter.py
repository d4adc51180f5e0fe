"""Chooses the layers or steps that `--layer` and `--top` ask for."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from tuner.errors import InputError
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.network import P
from tuner.reports.analysis.names import has_name, labeller


@dataclass(frozen=True)
class LayerFilter:
    text: str | None = None  # part of a layer's name, label or shape
    top: int | None = None

    def __bool__(self) -> bool:
        return self.text is not None or self.top is not None

    def choose(self, layers: Collection[P], cost: Callable[[P], float]) -> list[P]:
        """Keeps the given order, or with `top`, puts the costliest first."""
        chosen = list(layers)
        if self.text is not None:
            label, text = labeller(layers), self.text.lower()
            chosen = [
                layer
                for layer in layers
                if has_name(layer, text)
                or any(text in one.lower() for one in (label(layer), layer.name, layer.describe()))
            ]
        return chosen if self.top is None else sorted(chosen, key=cost, reverse=True)[: self.top]

    def no_match(self, noun: str = "layer") -> InputError:
        return InputError(f"no {noun} has {self.text!r} in its name or its shape")


EVERY_LAYER = LayerFilter()


def operations(layer: Layer) -> int:
    """Counts the operations of all the layer's uses, which are its cost where there are no times."""
    return layer.count * layer.operations
