"""Implicit GEMM: the matrix product gathers its left matrix from the input as it goes."""

from tuner.kernels import matmul
from tuner.kernels.core.method import Method
from tuner.kernels.core.plan import Plan
from tuner.kernels.core.space import Params, Space
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import LayerTensors
from tuner.kernels.matmul.product import Product

# Reshaping the left matrix would make the im2col buffer after all.
_FORMS = tuple(form for form in matmul.FORMS if form != "reshaped")


def _space(task: LayerTensors, target: Target) -> Space:
    product = Product.in_place(task)
    return Space(
        matmul.parameters(product, target, _FORMS),
        lambda params: matmul.bounds(product, params, target),
        lambda: matmul.hints(product, target, _FORMS),
    )


def _plan(task: LayerTensors, params: Params, target: Target) -> Plan:
    return matmul.plan(Product.in_place(task), params, target)


METHOD = Method("implicit-gemm", _space, _plan)
