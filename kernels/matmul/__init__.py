"""The matrix product that gemm, implicit-gemm, Winograd and FFT share, in all its forms.

A family of forms is a module with `FORMS`, `parameters`, `hints`, `bounds` and `plan`. One that needs a
feature of the device also has `forms`, which gives those on offer.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

from tuner.kernels.core.plan import Plan
from tuner.kernels.core.space import Bound, Parameter, Params
from tuner.kernels.core.target import Target
from tuner.kernels.matmul import mma, shuffled, wgmma
from tuner.kernels.matmul.int8 import dots
from tuner.kernels.matmul.portable import blocks, tiled
from tuner.kernels.matmul.product import Product

_FAMILIES = {form: family for family in (tiled, blocks, mma, wgmma, dots, shuffled) for form in family.FORMS}
FORMS = tuple(_FAMILIES)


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
    order = [tiled, dots, shuffled, blocks] if target.fast_local_memory else [dots, blocks, tiled, shuffled]
    if target.kind == "cpu" or dots.is_emulated(target):
        order = [blocks, tiled, dots, shuffled]
    order[:0] = [wgmma, mma] if wgmma.is_likely_best(product, target) else [mma, wgmma]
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
    optional = (
        form for family in (blocks, mma, wgmma, dots, shuffled) for form in family.forms(product, target)
    )
    return tuple(form for form in (*tiled.FORMS, *optional) if form in forms)
