"""A layer that was never measured takes its parameters from the most similar layers that were."""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from operator import itemgetter

from tuner.errors import NotApplicable
from tuner.kernels.choosing.similarity import coordinates
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.space import Params, Space, distance
from tuner.kernels.core.target import Target
from tuner.kernels.matmul import mma, wgmma
from tuner.kernels.methods.spaces import admitted, bare_space
from tuner.kernels.methods.stored_params import plan_today
from tuner.table.choice import Choice

_NEIGHBOURS = 3
_COST_OF_MOVING = 0.5  # a parameter by one doubling, in the doublings that `coordinates` measures
_NEARLY_THE_SAME = 0.5  # doublings


class Neighbours:
    """Holds measured layers and their best parameters, by method."""

    def __init__(self, measured: Mapping[Layer, Sequence[Choice]]) -> None:
        self._groups: dict[tuple[object, ...], list[tuple[tuple[float, ...], Params]]] = {}
        for layer, choices in measured.items():
            for choice in choices:
                group = self._groups.setdefault(_group(layer, choice.method), [])
                group.append((coordinates(layer), choice.params))

    def nearest(self, layer: Layer, method: str) -> list[tuple[float, Params]]:
        """Returns the nearest layers' distances and parameters, the closest first."""
        here, group = coordinates(layer), self._groups.get(_group(layer, method), ())
        apart = [(math.dist(here, there), params) for there, params in group]
        return heapq.nsmallest(_NEIGHBOURS, apart, key=itemgetter(0))


def _group(layer: Layer, method: str) -> tuple[object, ...]:
    """A result's error carries over only within a type, and a Winograd tile's only with its kernel size."""
    return method, layer.dtype, layer.kernel if method == "winograd" else None


def usable_params(
    layer: Layer, method: str, neighbours: Sequence[tuple[float, Params]], target: Target, limits: Limits
) -> Params | None:
    """Returns the first that fit the device and the limits: the neighbours', and then the method's own."""
    with suppress(NotApplicable):
        space = admitted(bare_space(layer, method, target), limits)
        if neighbours and _does_not_carry_over(method, *neighbours[0]):
            space, neighbours = space.with_value("tf32", neighbours[0][1].get("tf32", 0)), []
        for params in _candidates(space, neighbours):
            plan = plan_today(layer, method, params, target)
            if plan is not None and limits.has_room(plan.workspace_bytes):
                return params
    return None


def _does_not_carry_over(method: str, apart: float, params: Params) -> bool:
    """On matrix units a layer has few tiles, so the best size of tile depends on its exact shape.

    The default is worked out from that shape, and on an H100 it loses less than a far layer's tiles do.
    """
    on_matrix_units = params.get("form") in (*mma.FORMS, *wgmma.FORMS)
    return method in ("gemm", "implicit-gemm") and on_matrix_units and apart > _NEARLY_THE_SAME


def _candidates(space: Space, neighbours: Sequence[tuple[float, Params]]) -> Iterator[Params]:
    adapted: list[tuple[float, Params]] = []
    for apart, wanted in neighbours:
        if adapted and apart >= min(cost for cost, _ in adapted):
            break
        if params := space.nearest(wanted):
            moved = sum(distance(value, wanted.get(name, value)) for name, value in params.items())
            adapted.append((apart + _COST_OF_MOVING * moved, params))
    yield from (params for _, params in sorted(adapted, key=itemgetter(0)))
    if space.default is not None:
        yield space.default
    yield from space.starts  # another form may need less workspace
