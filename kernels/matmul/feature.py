"""What a form needs beyond OpenCL 1.2. A driver claims a feature, and a small convolution proves it."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

from tuner.kernels.core.layer import Layer
from tuner.kernels.core.space import Params


class Claims(NamedTuple):
    """What a driver says of its device."""

    extensions: Collection[str] = ()
    nvidia: int = 0  # the compute capability, such as 86 for 8.6
    name: str = ""


class Feature(NamedTuple):
    """Implicit GEMM with the `params` must give the right answer for the `layer`."""

    is_claimed: Callable[[Claims], bool]
    layer: Layer
    params: Params


def with_extensions(*names: str) -> Callable[[Claims], bool]:
    return lambda claims: set(names) <= set(claims.extensions)


FLOATS = Layer(9, 9, 32, 24, (3, 3), padding=(1, 1, 1, 1))
HALVES, BYTES = replace(FLOATS, dtype="f16"), replace(FLOATS, dtype="qasymm8")
