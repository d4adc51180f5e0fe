"""Configurations that have not been tried, without regard to their speed."""

import random
from collections.abc import Container

from tuner.kernels.core.space import Params, Space, key
from tuner.search.result import Key

_DRAWS = 20  # repeats in a row that show a space to be nearly spent, and so small enough to walk


class Untried:
    """`tried` is the caller's, and grows. Both methods give None once the space is spent."""

    def __init__(self, space: Space, tried: Container[Key], rng: random.Random) -> None:
        self._space, self._tried, self._rng = space, tried, rng
        self._walk = iter(space)

    def in_order(self) -> Params | None:
        return next((params for params in self._walk if key(params) not in self._tried), None)

    def at_random(self) -> Params | None:
        for _ in range(_DRAWS):
            params = self._space.draw(self._rng)
            if params is not None and key(params) not in self._tried:
                return params
        return self.in_order()
