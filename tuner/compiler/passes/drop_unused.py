"""Drops the steps that no output depends on."""

from collections.abc import Sequence

from tuner.kernels.core.target import Target
from tuner.kernels.steps.step import Step
from tuner.kernels.steps.view import Storage


def run(steps: Sequence[Step], target: Target) -> list[Step]:
    wanted: set[Storage] = set()
    kept = []
    for step in reversed(steps):
        if step.out.storage.name or step.out.storage in wanted:
            kept.append(step)
            wanted.update(step.reads)
    return kept[::-1]
