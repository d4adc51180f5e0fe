"""The configurations that a method offers for a layer on a device."""

from functools import lru_cache

from tuner.errors import NotApplicable, Status
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.method import Method
from tuner.kernels.core.space import Space
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import LayerTensors
from tuner.kernels.methods.registry import METHODS, find_method, require_applies

_TF32_ERROR = 6e-4


def bare_space(layer: Layer, method: str, target: Target) -> Space:
    """It is quicker than `make_space`, but the space may be empty."""
    return _space_of(find_method(method, target.library), layer, target)


@lru_cache(maxsize=2048)
def _space_of(found: Method, layer: Layer, target: Target) -> Space:
    method = found.name
    require_applies(layer, found)
    space = found.space(LayerTensors.of(layer), target)
    if not target.set_aside or method not in METHODS:
        return space
    space = space.without("form", target.set_aside)
    if method in target.set_aside or not all(parameter.values for parameter in space.parameters):
        raise NotApplicable(method, "self-test", "its kernels fail the self-test with this driver")
    return space


def make_space(layer: Layer, method: str, target: Target) -> Space:
    """The space always has a default."""
    space = bare_space(layer, method, target)
    if space.default is None:
        raise NotApplicable(
            method, "parameters", "no configuration is within the device's limits", Status.TOO_LARGE
        )
    return space


def admitted(space: Space, limits: Limits) -> Space:
    """Returns the configurations of `space` that `limits.admits`."""
    for parameter in space.parameters:
        if parameter.name in limits.forbidden:
            space = space.with_value(parameter.name, 0)
    return space


def search_space(layer: Layer, method: str, target: Target, limits: Limits) -> Space:
    """Returns what `limits` admit, with tf32 wherever its error is within them."""
    return _search_space_of(find_method(method, target.library), layer, target, limits)


@lru_cache(maxsize=2048)
def _search_space_of(found: Method, layer: Layer, target: Target, limits: Limits) -> Space:
    space = admitted(make_space(layer, found.name, target), limits)
    if all(parameter.name != "tf32" for parameter in space.parameters):
        return space
    return space.with_value("tf32", int(limits.error_limit(layer.dtype) >= _TF32_ERROR))
