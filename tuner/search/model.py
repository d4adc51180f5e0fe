"""A small Gaussian process that says which candidates are most likely to beat the best so far."""

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# OpenBLAS keeps a product of up to 64 x 64 x 64 on one thread. Its pool would spin against the builders.
MAX_POINTS = 64

_WEIGHT = 4  # the prior for a feature's weight, times the number of features
_WEIGHT_SPREAD = 1.0  # of its logarithm
_NOISE = 0.03  # variance, as a share of the signal's
_MIN_SPREAD = 0.1  # of speeds, so that a few alike results do not pass for a flat space
_PESS = 0.5
_XI = 0.0
_KER = 1
_SD = 1
_STEPS = 2


class SpeedModel:
    """Models speed, the best time over a configuration's time: very slow ones then all look alike.

    The kernel is a Matern 3/2 with a weight for each feature. Each call moves the weights a few steps up
    their posterior, so that the fit is spread over the search and no proposal pays for all of it.
    """

    def __init__(self, features: int) -> None:
        self._prior = math.log(_WEIGHT / max(features, 1))
        self._log_weights = np.full(features, self._prior)

    def gains(self, seen: Floats, speeds: Floats, in_flight: Floats, candidates: Floats) -> Floats:
        """The expected improvement in speed of each candidate. Rows are features."""
        spread = max(float(speeds.std()), _MIN_SPREAD)
        # Far from every result, expect worse than their mean: they were chosen to be good.
        base = float(speeds.mean()) - _PESS * spread
        targets = (speeds - base) / spread
        for _ in range(_STEPS if len(seen) > 3 else 0):
            self._fit(seen, targets)
        scale = np.exp(self._log_weights / 2)
        points = np.concatenate([seen, in_flight]) * scale
        prior = _matern(_distances(points, points))
        covariance = prior + _NOISE * np.eye(len(points))
        told = len(seen)
        precision = np.linalg.inv(covariance)
        coefficients = np.linalg.solve(covariance[:told, :told], targets)
        # A trial in flight is taken to come out as predicted, which leaves less to learn around it.
        best = (prior[:, :told] @ coefficients).max()
        cross = _matern(_distances(candidates * scale, points))
        mean = np.einsum("ij,j->i", cross[:, :told], coefficients)
        variance = 1 - np.einsum("ij,ij->i", _product(cross, precision), cross)
        deviation = _SD * np.sqrt(np.maximum(variance, 1e-9))
        # Softplus stands in for the normal integral, which NumPy lacks; it has a slightly heavier tail.
        gains: Floats = spread * deviation * np.logaddexp(0, 1.75 * (mean - best - _XI) / deviation) / 1.75
        return gains

    def _fit(self, seen: Floats, targets: Floats) -> None:
        points = seen * np.exp(self._log_weights / 2)
        distances = _distances(points, points)
        precision = np.linalg.inv(_matern(distances) + _NOISE * np.eye(len(seen)))
        coefficients = precision @ targets
        slope = (
            np.exp(-distances) / 2
            if _KER
            else np.exp(-distances) / (2 * distances + 1e-3) * (distances > 1e-4)
        )
        pull = (precision - np.outer(coefficients, coefficients)) * slope
        gradient = pull.sum(axis=1) @ points**2 - np.einsum("ij,ij->j", points, pull @ points)
        gradient -= (self._log_weights - self._prior) / _WEIGHT_SPREAD**2
        self._log_weights += np.clip(0.2 * gradient, -0.4, 0.4)


def _matern(distances: Floats) -> Floats:
    if not _KER:
        return np.exp(-distances)
    return (1 + distances) * np.exp(-distances)


def _distances(a: Floats, b: Floats) -> Floats:
    squares = np.einsum("ij,ij->i", a, a)[:, None] + np.einsum("ij,ij->i", b, b) - 2 * _product(a, b.T)
    return np.sqrt(np.maximum(squares, 0))


def _product(a: Floats, b: Floats) -> Floats:
    return np.concatenate([a[row : row + MAX_POINTS] @ b for row in range(0, len(a), MAX_POINTS)])
