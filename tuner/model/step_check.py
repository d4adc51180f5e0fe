"""Comparing one step on a device with the interpreter, on random inputs and at a sample of its positions."""

from collections.abc import Sequence

import numpy as np

from tuner.compiler.planning import SPARE_ELEMENTS
from tuner.device.measure.measurer import Sampled
from tuner.errors import Fault, Status
from tuner.kernels.core.limits import PEAK_FACTOR, Limits
from tuner.kernels.core.operands import Array
from tuner.kernels.core.plan import Buffer
from tuner.kernels.problems.operands import patterns
from tuner.kernels.steps.code import LARGEST_HALF
from tuner.kernels.steps.estimates import offsets
from tuner.kernels.steps.operations import WHOLE_TYPES
from tuner.kernels.steps.positions import WIDEST
from tuner.kernels.steps.step import Step
from tuner.kernels.steps.view import Storage

_MOST_POSITIONS, _MOST_READS = 1 << 16, 1 << 19  # of a sample
_HALF = np.finfo(np.float16)


class StepCheck:
    """`patterns` are the step's inputs, and `offsets` the places in its output that must be read."""

    def __init__(self, step: Step, inputs: Sequence[Buffer]) -> None:
        self._step, self._at = step, _positions(step)
        self.patterns = patterns(inputs, step)
        self.offsets = offsets(step.out.index, self._at)

    def judge(self, sampled: Sampled, limits: Limits) -> None:
        """Raises Fault unless the errors are as small as rounding makes them."""
        step, ours = self._step, sampled.values.astype(float)
        extra = sampled.unwritten - (step.out.storage.size + SPARE_ELEMENTS - step.out.size)
        if extra < 0 or (extra and step.out.type not in WHOLE_TYPES):  # -1 looks as if it were unwritten
            raise Fault(
                Status.WRONG, f"it wrote {abs(extra):,} elements too {'few' if extra > 0 else 'many'}"
            )
        given = dict(zip(step.reads, self.patterns, strict=True))

        def read(storage: Storage, places: Array) -> Array:
            return np.take(given[storage], places % len(given[storage]))

        with np.errstate(all="ignore"):
            values, errors = step.estimate(self._at, read, limits)
            known = np.isfinite(values + errors)
            if sampled.values.dtype == np.float16:  # a guard spoils an overflow's whole vector
                errors = errors + np.abs(values) * float(_HALF.eps) + float(_HALF.smallest_subnormal)
                fits = np.abs(values) + PEAK_FACTOR * errors < LARGEST_HALF
                known &= ~np.isin(self._at // WIDEST, self._at[~fits] // WIDEST)
            off = np.where(ours == values, 0, np.abs(ours - values) / errors)[known]
        if off.size and not (off.max() <= PEAK_FACTOR and np.mean(off**2) <= 1):
            worst = np.flatnonzero(known)[off.argmax()]
            raise Fault(Status.WRONG, f"it gave {ours[worst]:.6g} for {values[worst]:.6g}")


def _positions(step: Step) -> Array:
    """Picks whole pixels of a convolution, or else whole vectors: the first, the last, and random others."""
    run, reads = step.source.sampling()
    runs = -(-step.out.size // run)
    count = min(runs, max(min(_MOST_POSITIONS // run, _MOST_READS // reads), 1))
    chosen = np.union1d([0, runs - 1], np.random.default_rng(0).choice(runs, count, replace=False))
    at = (chosen[:, None] * run + np.arange(run)).ravel()
    return np.asarray(at[at < step.out.size])
