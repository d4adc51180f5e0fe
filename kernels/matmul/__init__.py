"""The matrix product that gemm, implicit-gemm, Winograd and FFT share, in all its forms.

A family of forms is a module with `FORMS`, `forms`, which gives those on offer, `parameters`, `hints`,
`bounds` and `plan`. One that needs more than OpenCL 1.2 also has `FEATURES`. It is registered in `_PLACES`
alone.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

from tuner.kernels.core.plan import Plan
from tuner.kernels.core.space import Bound, Parameter, Params
from tuner.kernels.core.target import Target
from tuner.kernels.matmul import matrix, mma, shuffled, wgmma
from tuner.kernels.matmul.feature import Feature
from tuner.kernels.matmul.int8 import dots
from tuner.kernels.matmul.portable import blocks, tiled
from tuner.kernels.matmul.product import Product

# Each family, with its place among the first guesses on a desktop GPU, on a mobile one and on a CPU.
_PLACES = {
    tiled: (4, 5, 4),
    blocks: (6, 4, 3),
    mma: (1, 1, 1),
    wgmma: (0, 0, 0),
    dots: (3, 3, 5),
    shuffled: (5, 6, 6),
    matrix: (2, 2, 2),
}
_FAMILIES = {form: family for family in _PLACES for form in family.FORMS}
FORMS = tuple(_FAMILIES)
FEATURES: dict[str, Feature] = {
    name: feature for family in _PLACES for name, feature in getattr(family, "FEATURES", {}).items()
}


def parameters(product: Product, target: Target, forms: Sequence[str] = FORMS) -> list[Parameter]:
    offered = _offered(product, target, forms)
    found = [Parameter("form", offered, "gemm")]
    for family in dict.fromkeys(_FAMILIES[form] for form in offered):
        found += [each for each in family.parameters(product, target) if set(each.forms) & set(offered)]
    if target.half_math and product.lhs.buffer.element == "float16":
        found.append(Parameter("half_math", (0, 1), "gemm", tiled.FORMS + blocks.FORMS))
    return found


def hints(product: Product, target: Target, forms: Sequence[str] = FORMS) -> Iterator[Params]:
    """The likeliest family comes first."""
    offered = _offered(product, target, forms)
    kind = 2 if target.kind == "cpu" or dots.is_emulated(target) else int(not target.fast_local_memory)
    order = sorted(_PLACES, key=lambda family: _PLACES[family][kind])
    if not wgmma.is_likely_best(product, target):
        order[:2] = mma, wgmma
    for family in order:
        if set(family.FORMS) & set(offered):
            unlikely = family is tiled and not target.fast_local_memory
            found = islice(family.hints(product, target), 1 if unlikely else None)
            yield from (hint for hint in found if hint["form"] in offered)


def bounds(product: Product, params: Params, target: Target) -> Iterator[Bound]:
    found: Iterator[Bound] = _FAMILIES[params["form"]].bounds(product, params, target)
    return found


def plan(product: Product, params: Params, target: Target) -> Plan:
    found: Plan = _FAMILIES[params["form"]].plan(product, params, target)
    return found


def _offered(product: Product, target: Target, forms: Sequence[str]) -> tuple[str, ...]:
    return tuple(form for family in _PLACES for form in family.forms(product, target) if form in forms)
