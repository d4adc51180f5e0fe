"""The methods that can be used, ours and the user's, and the layers that each applies to."""

from tuner.errors import NotApplicable
from tuner.kernels.choosing.conditions import OwnMethods
from tuner.kernels.choosing.decision import features, leaf_at
from tuner.kernels.core.layer import Layer, one_of
from tuner.kernels.core.libraries import LIBRARIES, Library
from tuner.kernels.core.method import Method
from tuner.kernels.core.target import Target
from tuner.kernels.methods import direct, fft, gemm, implicit_gemm, winograd
from tuner.kernels.methods.defaults import default_tree

METHODS = {module.METHOD.name: module.METHOD for module in (direct, gemm, implicit_gemm, winograd, fft)}
METHOD_NAMES = tuple(METHODS)
_OWN: dict[str, Method] = {}  # the user's, which this process has loaded


def register(method: Method) -> None:
    """A user's method takes the place of an earlier one of its name."""
    _OWN[method.name] = method


def find_library(name: str) -> Library:
    """A database or a table may name a library that this release lacks."""
    return LIBRARIES[one_of("library", name, tuple(LIBRARIES))] if name else Library()


def loaded_methods(library: str = "") -> dict[str, Method]:
    """Returns the methods that plans can be made for: ours and then the user's, or else a library's."""
    return find_library(library).methods() if library else METHODS | _OWN


def loaded_names(library: str = "") -> tuple[str, ...]:
    return tuple(loaded_methods(library))


def is_ours(method: str, target: Target) -> bool:
    return method in METHODS and target.runs_ours


def find_method(name: str, library: str = "") -> Method:
    known = loaded_methods(library)
    return known[one_of("method", name, tuple(known))]


def not_loaded(name: str, file: str) -> str:
    """Returns advice for a user who asks to run a result of their own method without naming its file."""
    if not file:
        return f"the method {name} is yours, and is not loaded: make its KernelMethod first"
    return (
        f"the method {name} is defined in {file}, which is run only when you name it: add "
        f"`--method {file}` to the command, or in Python import that file first"
    )


def validate(layer: Layer, method: str) -> None:
    """Raises NotApplicable, with the stage and the reason, unless `method` can compute `layer`."""
    require_applies(layer, find_method(method))


def require_applies(layer: Layer, found: Method) -> None:
    for need in found.requirements:
        if not need.holds(layer):
            given = ", ".join(
                f"{name} {value}" for name, value in zip(need.columns, need.values(layer), strict=True)
            )
            raise NotApplicable(found.name, need.stage, f"{need.reason}; the layer has {given}")
    if not found.accepts(layer):
        raise NotApplicable(found.name, "applies", "the method does not take this layer")


def applies(layer: Layer, method: str, library: str = "") -> bool:
    found = find_method(method, library)
    return all(need.holds(layer) for need in found.requirements) and found.accepts(layer)


def may_choose(layer: Layer, method: str, own: OwnMethods) -> bool:
    """Says if an unmeasured layer may get the method. One that is not ours needs evidence for that."""
    return own[method].takes(layer) if method in own else method in METHODS and applies(layer, method)


def default_methods(layer: Layer, target: Target) -> list[str]:
    """Returns the methods that apply, the likely fastest first. A library's own choice leads."""
    if library := target.library:
        return [name for name in loaded_names(library) if applies(layer, name, library)]
    order = leaf_at(default_tree(target, layer.dtype), features(layer)).methods
    working = (name for name in dict.fromkeys([*order, *METHODS]) if name not in target.set_aside)
    return [name for name in working if applies(layer, name)]
