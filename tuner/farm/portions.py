"""Who gets which layers, and when. A layer is with one device of a kind at a time, finals and all."""

import math
from collections.abc import Callable, Iterable, Sequence

from tuner.farm.devices import Kind, Seat
from tuner.kernels.core.layer import Layer
from tuner.kernels.methods import applies
from tuner.sweep.settings import Settings

_BUILDS = {"winograd": 2, "fft": 2}  # about so many of their kernels change in a trial
_WORTH_SHARING_S = 4.0  # of work left; the new owner must read the layers' trials and load their tensors


def weight(settings: Settings, layer: Layer) -> float:
    """Under a time budget, what there is to win. Else the builds of one trial of each method."""
    if settings.time_s is not None:
        return math.sqrt(layer.count * layer.operations)
    return 0.1 + sum(_BUILDS.get(method, 1) for method in settings.methods if applies(layer, method))


def spread(layers: Iterable[Layer], seats: Sequence[Seat], weight: Callable[[Layer], float]) -> None:
    """The heaviest first, each to the seat with the least. One in a stint is recalled to take it in."""
    ranked = sorted(layers, key=lambda layer: (weight(layer), layer.operations), reverse=True)
    mean = sum(map(weight, ranked)) / max(1, len(ranked))
    loads = {seat: seat.load * mean for seat in seats}
    for layer in ranked:
        seat = min(seats, key=loads.__getitem__)
        loads[seat] += weight(layer)
        seat.allotted.append(layer)
        seat.recalled |= bool(seat.stint)


def take_portion(kind: Kind, weight: Callable[[Layer], float]) -> list[Layer]:
    """The heaviest waiting layers, up to half of one twin's share of them.

    Portions thus shrink to one light layer, and the twins end together with few layers having to move.
    A move costs builds, since the new owner has none of the finalists' programs.
    """
    kind.waiting.sort(key=lambda layer: (weight(layer), layer.operations))
    room = sum(map(weight, kind.waiting)) / (2 * len(kind.seats))
    portion = [kind.waiting.pop()]
    while kind.waiting and (room := room - weight(portion[-1])) >= weight(kind.waiting[-1]):
        portion.append(kind.waiting.pop())
    return portion


def relieve(twins: Sequence[Seat], idle: int, now: float) -> None:
    """Recalls as many of the twins with the most left to do as there are `idle` ones to share with."""
    left_s = {seat: _left_s(seat, now) for seat in twins if seat.stint and seat.outlook.layers > 1}
    wanted = idle - sum(seat.recalled for seat in twins)
    for seat in sorted(left_s, key=lambda seat: (left_s[seat], seat.outlook.layers), reverse=True):
        if wanted > 0 and not seat.recalled and left_s[seat] > _WORTH_SHARING_S:
            seat.recalled, wanted = True, wanted - 1


def free_to_start(seat: Seat, seats: Iterable[Seat]) -> bool:
    return not any(other.stint and other.offer.disturbs(seat.offer) for other in seats)


def turns(seat: Seat, seats: Iterable[Seat]) -> int:
    """Into how many parts the time left is cut: one for `seat`, and one for each group that waits for it."""
    groups: list[list[Seat]] = []
    for other in seats:
        if other is not seat and other.allotted and not other.stint and other.offer.disturbs(seat.offer):
            peaceful = (g for g in groups if not any(one.offer.disturbs(other.offer) for one in g))
            if (group := next(peaceful, None)) is None:
                groups.append([other])
            else:
                group.append(other)
    return 1 + len(groups)


def _left_s(seat: Seat, now: float) -> float:
    """In whole seconds, so that twins with one deadline tie."""
    began_at, trials_before = seat.began
    if seat.trials == trials_before:
        return 0.0
    trials_s = seat.outlook.trials * (now - began_at) / (seat.trials - trials_before)
    return min(trials_s, seat.ends_at - now) // 1
