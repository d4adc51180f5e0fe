"""Which features a driver claims, and the plans that prove them. The families of matmul/ define them."""

from dataclasses import replace

from tuner.kernels.core.layer import Layer
from tuner.kernels.core.plan import Plan
from tuner.kernels.core.target import Target
from tuner.kernels.matmul import FEATURES
from tuner.kernels.matmul.feature import Claims
from tuner.kernels.matmul.int8.column_terms import DOTS
from tuner.kernels.methods.plans import make_plan
from tuner.kernels.methods.spaces import make_space


def claimed(claims: Claims) -> tuple[str, ...]:
    return tuple(name for name, feature in FEATURES.items() if feature.is_claimed(claims))


def probe(feature: str, target: Target) -> tuple[Layer, Plan] | None:
    """Returns a layer and a plan that uses the feature, or None if the target has no room for it."""
    _, layer, wanted = FEATURES[feature]
    target = replace(target, features=tuple(f for f in target.features if f == feature or f not in DOTS))
    params = make_space(layer, "implicit-gemm", target).nearest(wanted)
    if params is None or params["form"] != wanted["form"]:
        return None
    return layer, make_plan(layer, "implicit-gemm", params, target)
