"""The convolutions that a PyTorch module runs, recorded from one forward pass."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from tuner.compiler.graph.window import Window
from tuner.compiler.readers.layers import BIAS, OPAQUE, clamp_kind, fused
from tuner.entries import THREE_D, TRANSPOSED, Entry, typed
from tuner.errors import InputError
from tuner.files import located
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.network import Skipped

_KINDS = {"relu": "relu", "relu6": "relu6", "leaky_relu": "leaky_relu", "prelu": "prelu", "batch_norm": BIAS}
_CLAMPS = {"hardtanh": ("min_val", "max_val"), "clamp": ("min", "max"), "clip": ("min", "max")}
_CONVOLUTIONS = ("conv1d", "conv2d", "conv1d_relu", "conv2d_relu")  # those with a ReLU are quantised
_PASS_THROUGH = ("dropout", "dropout1d", "dropout2d", "contiguous", "to", "float", "half")
_ARGUMENTS = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")


@dataclass
class _Call:
    """This is a convolution, or an operator that may be fused into the one before it."""

    kind: str
    readers: list["_Call"] = field(default_factory=list)

    def followers(self) -> Iterator[str]:
        step = self
        while len(step.readers) == 1:
            step = step.readers[0]
            yield step.kind


def read_module(module: torch.nn.Module, example_input: Any) -> list[Entry]:
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"expected a torch.nn.Module, not {type(module).__name__}")
    recorder = _Recorder()
    with ExitStack() as restore:
        for name, part in module.named_modules():
            if isinstance(part, torch.jit.ScriptModule):
                raise InputError(
                    "TorchScript hides its operators; pass the Python module, or export it to ONNX"
                )
            restore.callback(setattr, part, "training", part.training)
            part.training = False
            restore.enter_context(
                part.register_forward_pre_hook(recorder.entering(name or type(part).__name__))
            )
            restore.enter_context(part.register_forward_hook(recorder.leaving, always_call=True))
        with torch.no_grad(), recorder:
            if isinstance(example_input, Mapping):
                output = module(**example_input)
            else:
                output = module(*example_input) if isinstance(example_input, tuple) else module(example_input)
    recorder.read(output, _Call(OPAQUE))
    return [
        entry if isinstance(entry, Skipped) else typed(fused(entry, step.followers()), dtype)
        for entry, dtype, step in recorder.found
    ]


class _Recorder(TorchFunctionMode):  # type: ignore[misc]
    """Sees every torch function that is called, so `F.conv2d` counts as well as `nn.Conv2d`."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[tuple[Layer | Skipped, str, _Call]] = []
        self._modules: list[str] = []
        self._writers: Any = WeakTensorKeyDictionary()

    def entering(self, name: str) -> Callable[..., None]:
        return lambda *_: self._modules.append(name)

    def leaving(self, *_: Any) -> None:
        del self._modules[-1:]

    def read(self, tensors: Any, reader: _Call) -> None:
        for tensor in _tensors(tensors):
            if tensor in self._writers:
                self._writers[tensor].readers.append(reader)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        name = getattr(func, "__name__", "").partition(".")[0].strip("_")
        if not any(True for _ in _tensors(result)) or (name in _PASS_THROUGH and args and result is args[0]):
            return result  # it asked for a size, or did nothing
        step = _Call(_KINDS.get(name, OPAQUE))
        if name in _CLAMPS:
            bounds = dict(zip(_CLAMPS[name], args[1:], strict=False)) | kwargs
            low, high = (bounds.get(key) for key in _CLAMPS[name])
            step.kind = OPAQUE if any(map(torch.is_tensor, (low, high))) else clamp_kind(low, high)
        self.read((args, kwargs), step)
        if isinstance(result, torch.Tensor):
            self._writers[result] = step
            if "conv" in name.replace("convert", ""):
                place = self._modules[-1] if self._modules else name
                with located(place):
                    entry = _entry(name, place, args, kwargs)
                dtype = str(result.dtype).removeprefix("torch.")
                self.found.append((entry, dtype, step))
        return result


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(item)


def _entry(function: str, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Layer | Skipped:
    given = dict(zip(_ARGUMENTS, args, strict=False)) | dict(kwargs)
    if "transpose" in function or (function == "convolution" and args[6]):
        return Skipped(name, TRANSPOSED)
    if function == "convolution":  # what torch.export lowers every convolution to
        given["groups"] = args[8]
    elif function not in _CONVOLUTIONS:
        return Skipped(name, THREE_D if "3d" in function else f"the function {function}")
    data, packed = given["input"], given["weight"]
    if data.is_quantized:  # its options are packed with the weights, and in two axes even for one
        given["weight"], given["bias"] = packed.unpack()
        given |= {key: getattr(packed, key)() for key in _ARGUMENTS[3:]}
        data = data.unsqueeze(-2) if "1d" in function else data
    axes = given["weight"].dim() - 2
    if axes > 2:
        return Skipped(name, THREE_D)
    stride, dilation = (_per_axis(given.get(key, 1), axes) for key in ("stride", "dilation"))
    shape, weights = (1, *data.shape)[-axes - 2 :], given["weight"].shape  # the batch axis may be left out
    if (padding := given.get("padding", 0)) == "same":
        window = Window.same(shape[2:], weights[2:], stride, dilation)
    else:
        window = Window(
            stride, dilation, [(size, size) for size in _per_axis(0 if padding == "valid" else padding, axes)]
        )
    channels_last = data.is_contiguous(memory_format=torch.channels_last) and not data.is_contiguous()
    layout, bias = "nhwc" if channels_last else "nchw", given.get("bias") is not None
    layer = window.layer(name, shape, weights, given.get("groups", 1), layout, bias=bias)
    return fused(layer, ["relu"] if function.endswith("_relu") else [])


def _per_axis(value: int | Sequence[int], axes: int) -> tuple[int, ...]:
    values = tuple(value) if isinstance(value, Sequence) else (value,)
    return values * axes if len(values) == 1 else values
