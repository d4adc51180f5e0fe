"""ACL's convolution functions as methods. All that is tuned can be set through ACL's two files."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from tuner.kernels.core.layer import FLOAT_DTYPES, Layer
from tuner.kernels.core.method import Method, Requirement
from tuner.kernels.core.plan import Buffer, Launch, Plan, Program
from tuner.kernels.core.space import Bound, Parameter, Params, Space
from tuner.kernels.core.target import Target
from tuner.kernels.core.tensor import LayerTensors, ceil_div
from tuner.libraries.acl.kernels import IMAGES, STARTS, TARGET
from tuner.libraries.acl.mlgo import BLOCKS, GemmConfig, GemmShape, mlgo_text

DEFAULT = "default"  # the method that is `CLConvolutionLayer`, and the form of a product that ACL chooses

_FLOATS = Requirement(
    "type", "only floats are tuned in ACL", ("dtype",), tuple((one,) for one in FLOAT_DTYPES)
)
# ACL's `validate` is not told of dilation or groups, and lets through batches on which its FFT crashes.
_PLAIN = Requirement(
    "window", "this function takes no dilation or groups", ("dilation_h", "dilation_w", "groups"), at_most=1
)
_SINGLE = Requirement("batch", "ACL's FFT takes one image", ("batch",), at_most=1)
_SIZES = (2, 3, 4, 8, 16)
_MOST_ITEMS = 256  # of a work-group. ACL ignores a size that its kernel cannot take.
_OWN_SIZE = {"x": 0, "y": 1, "z": 1}  # leaves a work-group's size to ACL
_BLOCKS_FOR_A_CPU = {"m0": 4, "n0": 16, "k0": 4, "h0": 2, "interleave_rhs": 1, "transpose_rhs": 0, "image": 0}
_BLOCKS_FOR_A_GPU = {"m0": 4, "n0": 4, "k0": 4, "h0": 4, "interleave_rhs": 1, "transpose_rhs": 0, "image": 1}


class FunctionRequest(NamedTuple):
    """Holds what decides the kernels that ACL builds. It travels, and is cached, as a program."""

    layer: str  # as the driver reads it
    function: str
    mlgo: str  # a file's text, or nothing

    @classmethod
    def of(cls, program: Program) -> "FunctionRequest":
        return cls(*program.options.split("\n", 2))

    @property
    def program(self) -> Program:
        return Program("", "\n".join(self))


def gpu_name(target: Target) -> str:
    return next((one.removeprefix(TARGET) for one in target.features if one.startswith(TARGET)), "midgard")


def work_group(params: Params, stage: str) -> tuple[int, ...]:
    """Returns all zeros where the size is left to ACL."""
    size = tuple(params.get(f"{stage}_{axis}", own) for axis, own in _OWN_SIZE.items())
    return size if size[0] else (0, 0, 0)


def _is_depthwise(layer: Layer) -> bool:
    return layer.groups == layer.in_channels > 1


def _stages(method: str, layer: Layer) -> dict[str, str]:
    """Returns the stages whose work-groups are tuned, each with the axes that have several work-items."""
    planar = layer.layout == "nchw"
    deep = "xyz" if planar or layer.batch > 1 else "xy"
    if method == "gemm":
        in_place = layer.kernel == layer.stride == (1, 1) and not planar
        own = {"im2col": "" if in_place else deep, "gemm": "xyz" if layer.batch * layer.groups > 1 else "xy"}
        return {stage: axes for stage, axes in (own | {"col2im": "xy" * planar}).items() if axes}
    if method == "winograd":
        return {"input": deep, "gemm": "xyz", "output": deep}
    return {"depthwise" if _is_depthwise(layer) else "direct": deep} if method == "direct" else {}


def _space(method: str, tensors: LayerTensors, target: Target) -> Space:
    stages = _stages(method, tensors.layer)
    lengths = {"x": (0, 1, 2, 4, 8, 16, 32, 64), "y": (1, 2, 4, 8, 16, 32), "z": (1, 2, 4, 8)}
    sizes = [Parameter(f"{stage}_{axis}", lengths[axis], stage) for stage in stages for axis in stages[stage]]
    own = {one.name: _OWN_SIZE[one.name[-1]] for one in sizes} | {"form": DEFAULT}
    parameters, guesses = [Parameter("form", (DEFAULT,)), *sizes], [own]
    if "gemm" in stages:
        parameters[:1] = _product_parameters(target)
        blocks = _BLOCKS_FOR_A_CPU if target.kind == "cpu" else _BLOCKS_FOR_A_GPU
        guesses += [own | blocks | {"form": kind, "v0": 2, "interleave_lhs": 1} for kind in BLOCKS]

    def bounds(params: Params) -> Iterator[Bound]:
        for stage in stages:
            size = [params.get(f"{stage}_{axis}", 1) for axis in _OWN_SIZE]
            yield Bound("work-group size", math.prod(size), min(target.max_work_group_size, _MOST_ITEMS))
            yield Bound("work-items beside ACL's own size", (size[1] * size[2] - 1) * (not size[0]), 0)
        if params["form"] != DEFAULT:
            transposed = params["transpose_rhs"]
            odd_rows = params["form"] == "reshaped" and not transposed and params["m0"] in (5, 6, 7)
            yield Bound("rows that the left matrix cannot transpose", odd_rows, 0)
            yield Bound(
                "texels that are part full", params["image"] and params["k0" if transposed else "n0"] < 4, 0
            )

    return Space(parameters, bounds, guesses)


def _product_parameters(target: Target) -> list[Parameter]:
    """ACL's third kind, `native`, is one that a file cannot choose."""
    both, (one_side, two_sides) = tuple(BLOCKS), ((kind,) for kind in BLOCKS)
    return [
        Parameter("form", (DEFAULT, *both), "gemm"),
        Parameter("m0", tuple(range(1, 9)), "gemm", one_side),
        Parameter("m0", tuple(range(2, 9)), "gemm", two_sides),
        *(Parameter(name, _SIZES, "gemm", both) for name in ("n0", "k0")),
        Parameter("v0", (1, 2, 4, 8), "gemm", two_sides),
        Parameter("h0", (1, 2, 4, 8, 16, 32), "gemm", both),
        Parameter("interleave_lhs", (0, 1), "gemm", two_sides),
        *(Parameter(name, (0, 1), "gemm", both) for name in ("interleave_rhs", "transpose_rhs")),
        Parameter("image", (0, 1) if IMAGES in target.features else (0,), "gemm", both),
    ]


def _plan(method: str, tensors: LayerTensors, params: Params, target: Target) -> Plan:
    layer, mlgo = tensors.layer, ""
    if (kind := params["form"]) != DEFAULT:
        config = GemmConfig(kind, tuple(params[name] for name in BLOCKS[kind]))
        mlgo = mlgo_text(
            gpu_name(target), target.compute_units, {layer.dtype: {GemmShape(1, 1, 1, 1): config}}
        )
    columns = layer.to_columns() | {"bias": int(layer.bias), "activation": layer.activation or "none"}
    function = "depthwise" if _is_depthwise(layer) and method in (DEFAULT, "direct") else method
    request = FunctionRequest(
        " ".join(map(str, [*columns.values(), layer.out_height, layer.out_width])), function, mlgo
    )
    launches = [
        Launch(stage, request.program, STARTS.get(stage, ""), ("output", *work_group(params, stage)), 1, 1)
        for stage in _stages(method, layer) or [method]
    ]
    size = _workspace_elements(method, layer)
    return Plan(
        (Buffer("workspace", "workspace", (size,), tensors.element),) * bool(size), run=tuple(launches)
    )


def _workspace_elements(method: str, layer: Layer) -> int:
    """Returns an estimate of the largest part, since ACL allocates its own and does not say how much."""
    if "im2col" in _stages(method, layer):
        return layer.batch * layer.out_height * layer.out_width * math.prod(layer.kernel) * layer.in_channels
    if method == "winograd":
        sizes = zip((layer.out_height, layer.out_width), layer.kernel, strict=True)
        points = math.prod(ceil_div(size, 4) * (kernel + 3) if kernel > 1 else size for size, kernel in sizes)
        return layer.batch * points * (layer.in_channels + layer.out_channels)
    padded = (layer.height + layer.kernel[0]) * (layer.width + layer.kernel[1])
    return 2 * padded * layer.in_channels * layer.out_channels * (method == "fft")


def _method(name: str, *requirements: Requirement) -> Method:
    """Beyond these requirements, the function's own `validate` decides, as it is first configured."""

    def accepts(layer: Layer) -> bool:
        return name != "direct" or _is_depthwise(layer) or _PLAIN.holds(layer)

    return Method(name, partial(_space, name), partial(_plan, name), (_FLOATS, *requirements), accepts)


METHODS = {
    one.name: one
    for one in (
        _method(DEFAULT),
        _method("gemm"),
        _method("winograd", _PLAIN),
        _method("direct"),
        _method("fft", _PLAIN, _SINGLE),
    )
}
