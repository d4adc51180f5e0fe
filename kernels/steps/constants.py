"""Where a step's kernel finds its constants.

Small ones of float32 and int32 lie together in one buffer. Any other constant has a buffer of its own, in its
own type, which all the steps that read it share.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from tuner.kernels.core.operands import Array
from tuner.kernels.core.tensor import round_up
from tuner.kernels.steps.formula import Formula
from tuner.kernels.steps.positions import WIDEST
from tuner.kernels.steps.view import LARGE_CONSTANT, Storage

SEPARATE = "separate"  # starts the name of a constant's own buffer


def constant_buffers(formulas: Sequence[Formula]) -> dict[str, Array]:
    """Returns the values of each buffer, which are the same however the step is run."""
    starts = constant_starts(formulas)
    values = np.zeros(max(sum(round_up(one.size, WIDEST) for one in starts), WIDEST), np.float32)
    for storage, start in starts.items():
        values[start : start + storage.size] = np.asarray(storage.values).view(np.float32)
    own = {name: np.asarray(storage.values) for storage, name in separate_constants(formulas).items()}
    return {"epilogue": values, **own}


def constant_starts(formulas: Sequence[Formula]) -> dict[Storage, int]:
    together = list(filter(_is_small, _constants(formulas)))
    starts = itertools.accumulate((round_up(one.size, WIDEST) for one in together), initial=0)
    return dict(zip(together, starts, strict=False))


def separate_constants(formulas: Sequence[Formula]) -> dict[Storage, str]:
    """Names the buffer of each."""
    own = itertools.filterfalse(_is_small, _constants(formulas))
    return {storage: f"{SEPARATE}{number}" for number, storage in enumerate(own)}


def _constants(formulas: Sequence[Formula]) -> list[Storage]:
    read = (one for formula in formulas for view in formula.views for one in view.storages)
    return list(dict.fromkeys(one for one in read if one.values is not None))


def _is_small(constant: Storage) -> bool:
    return constant.size <= LARGE_CONSTANT and np.asarray(constant.values).dtype in (np.float32, np.int32)
