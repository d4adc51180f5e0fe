"""Small steps that need nothing of each other can share a moment, and so run side by side once joined."""

from collections.abc import Iterator, Sequence

from tuner.kernels.steps.step import Step

_MOST_ELEMENTS = 1 << 21  # that the steps of one moment read and write. More would fill the device anyway.


def fit_together(steps: Sequence[Step]) -> bool:
    return sum(one.size for step in steps for one in (*step.reads, step.out.storage)) <= _MOST_ELEMENTS


def moments_of(steps: Sequence[Step]) -> Iterator[int]:
    """Numbers each step's. No element is written twice, so only a step's reads can make it wait."""
    moment, together = 0, list[Step]()
    for step in steps:
        waits = any(one.out.storage in step.reads for one in together)
        if together and (waits or not fit_together([*together, step])):
            moment, together = moment + 1, []
        together.append(step)
        yield moment
