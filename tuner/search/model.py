"""A small Gaussian process says which candidates are most likely to beat the best so far."""

import math

import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.floating]

# OpenBLAS keeps a product of up to 64 x 64 x 64 on one thread. Its pool would spin against the builders.
MAX_POINTS = 64

_WEIGHT = 6.0  # the prior for the sum of the features' weights; its logarithms have unit variance
_FIT_STEP = 0.3
_NOISE = 0.04  # variance, as a share of the signal's: timing noise, and quirks of single configurations
_MIN_SPREAD = 0.1  # of speeds, so that a few alike results do not pass for a flat space
_PESSIMISM = (
    1.0  # spreads by which a far point is expected to trail the results, which were chosen to be good
)
_BOLDNESS = 0.7  # scales the uncertainty; budgets are too small to explore as much as the model would like


class SpeedModel:
    """Models speed, the best time over a configuration's time: very slow and failed ones then look alike.

    The kernel is a Matern 3/2 with a weight for each feature. Each call moves the weights one step up their
    posterior, so that the fit is spread over the search and no proposal pays for all of it.
    """

    def __init__(self, features: int) -> None:
        self._prior = math.log(_WEIGHT / features)
        self._log_weights = np.full(features, self._prior)

    def gains(self, seen: Reals, speeds: Reals, in_flight: Reals, candidates: Reals) -> Reals:
        """Returns the expected improvement of each candidate, in no particular unit. Rows are features."""
        spread = max(float(speeds.std()), _MIN_SPREAD)
        targets = (speeds - speeds.mean()) / spread + _PESSIMISM
        scale = np.exp(self._log_weights / 2)
        points = np.concatenate([seen, in_flight]) * scale
        told = len(seen)
        distances = _distances(points, points)
        prior = _matern(distances)
        covariance = prior + _NOISE * np.eye(len(points))
        precision = np.linalg.inv(covariance[:told, :told])
        coefficients = precision @ targets
        self._fit(points[:told], distances[:told, :told], precision, coefficients)

        # A trial in flight is taken to come out as predicted, which leaves less to learn around it.
        if len(in_flight):
            precision = np.linalg.inv(covariance)
        best = (prior[:, :told] @ coefficients).max()
        cross = _matern(_distances(candidates * scale, points))
        mean = np.einsum("ij,j->i", cross[:, :told], coefficients)
        variance = 1 - np.einsum("ij,ij->i", _product(cross, precision), cross)
        deviation = _BOLDNESS * np.sqrt(np.maximum(variance, 1e-9))
        # Softplus stands in for the normal integral, which NumPy lacks; it has a slightly heavier tail.
        gains: Reals = deviation * np.logaddexp(0, 1.75 * (mean - best) / deviation)
        return gains

    def _fit(self, points: Reals, distances: Reals, precision: Reals, coefficients: Reals) -> None:
        """Takes one step along the gradient of the log marginal likelihood plus the log prior."""
        pull = (precision - np.outer(coefficients, coefficients)) * np.exp(-distances) / 2
        gradient = pull.sum(axis=1) @ points**2 - np.einsum("ij,ij->j", points, pull @ points)
        gradient -= self._log_weights - self._prior
        self._log_weights += np.clip(_FIT_STEP * gradient, -0.5, 0.5)


def _matern(distances: Reals) -> Reals:
    return (1 + distances) * np.exp(-distances)


def _distances(a: Reals, b: Reals) -> Reals:
    squares: Reals = (a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * _product(a, b.T)
    return np.sqrt(np.maximum(squares, 0))


def _product(a: Reals, b: Reals) -> Reals:
    return np.concatenate([a[row : row + MAX_POINTS] @ b for row in range(0, len(a), MAX_POINTS)])
