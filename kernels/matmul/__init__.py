"""The matrix product that gemm, implicit-gemm, Winograd and FFT share, in all its forms."""

from collections.abc import Iterator, Sequence

from tuner.kernels.matmul import blocks, tiled
from tuner.kernels.matmul.product import Product
from tuner.kernels.plan import Plan
from tuner.kernels.space import Bound, Parameter, Params
from tuner.kernels.target import Target

FORMS = tiled.FORMS + blocks.FORMS


def parameters(product: Product, target: Target, forms: Sequence[str] = FORMS) -> list[Parameter]:
    found = [Parameter("form", tuple(forms), "gemm"), *tiled.parameters(product, target)]
    found += [each for each in blocks.parameters(product, target) if set(each.forms) & set(forms)]
    if target.half_math and product.lhs.buffer.element == "float16":
        found.append(Parameter("half_math", (0, 1), "gemm"))
    return found


def hints(product: Product, target: Target, forms: Sequence[str] = FORMS) -> list[Params]:
    through_local, in_registers = tiled.hints(product, target), blocks.hints(product, target)
    ordered = through_local + in_registers if target.fast_local_memory else in_registers + through_local[:1]
    return [hint for hint in ordered if hint["form"] in forms]


def bounds(product: Product, params: Params, target: Target) -> Iterator[Bound]:
    return (tiled.bounds if params["form"] == "tiled" else blocks.bounds)(product, params, target)


def plan(product: Product, params: Params, target: Target) -> Plan:
    return (tiled.plan if params["form"] == "tiled" else blocks.plan)(product, params, target)
