"""What a step keeps on the device that plans for other sizes can use as well."""

import hashlib
from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from tuner.kernels.core.operands import Array
from tuner.kernels.core.plan import Launch, Plan


class SharedWeights:
    """`values` fill the plan's given buffers. One without values is neither shared nor read to pack."""

    def __init__(self, plan: Plan, values: Mapping[str, Array]) -> None:
        self._plan, self._values = plan, values
        self.packing = _packing_launches(plan)
        unfilled = {one.name for one in plan.buffers if one.role == "given"} - values.keys()
        self._taken = [name for name in _buffers_of(*self.packing) if name not in unfilled]
        own = {one.name for one in plan.buffers if one.role == "prepared" or one.name in values}
        self._kept = own - {one.name for one in plan.preparing_only}
        self.packed = [
            name for name in self._taken if name in self._kept
        ]  # shared all together or not at all

    @cached_property
    def keys(self) -> dict[str, str]:
        """Gives a key for each such buffer, by its name. Buffers of one key have the same content."""
        hashes = {
            name: hashlib.sha256(np.ascontiguousarray(one).data).hexdigest()
            for name, one in self._values.items()
        }
        recipe = " ".join([packing_digest(self._plan), *(hashes.get(name, "") for name in self._taken)])
        as_given = {name: key for name, key in hashes.items() if name in self._kept}
        return as_given | {name: f"{recipe} {self._taken.index(name)}" for name in self.packed}

    def left_beside(self, held: Container[str]) -> Plan:
        """Returns the plan without the packing, if buffers of these keys make that needless."""
        plan = self._plan
        if not self.packed or self.keys[self.packed[0]] not in held:
            return plan
        spent = set(self._taken) & {one.name for one in plan.preparing_only}
        buffers = tuple(one for one in plan.buffers if one.name not in spent)
        return Plan(buffers, tuple(one for one in plan.prepare if one not in self.packing), plan.run)


def packing_digest(plan: Plan) -> str:
    """It is the same for two plans that prepare their weights alike, whatever their buffers are named."""
    launches = _packing_launches(plan)
    buffers = {
        name: replace(plan.buffer(name), name=str(at)) for at, name in enumerate(_buffers_of(*launches))
    }
    # The size of a given buffer says nothing that the launches and its values do not.
    sizeless = {name: replace(one, shape=()) if one.role == "given" else one for name, one in buffers.items()}
    return Plan(prepare=launches).with_buffers(sizeless).digest


def _packing_launches(plan: Plan) -> tuple[Launch, ...]:
    """Leaves out those that only clear a buffer of their own, such as the counters of a split sum."""
    uses = Counter(name for launch in plan.prepare for name in _buffers_of(launch))
    return tuple(one for one in plan.prepare if [uses[name] for name in _buffers_of(one)] != [1])


def _buffers_of(*launches: Launch) -> list[str]:
    return [*dict.fromkeys(arg for launch in launches for arg in launch.args if isinstance(arg, str))]
