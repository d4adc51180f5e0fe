"""`Model`: runs an ONNX or a TFLite file on an OpenCL device."""

import os
import threading
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tuner.device.opencl.loaded_model import LoadedModel
from tuner.device.opencl.platforms import use_opencl
from tuner.device.opencl.shared import shared_executor
from tuner.device.prebuild import prebuild
from tuner.errors import InputError
from tuner.kernels.core.layer import FLOAT_DTYPES, one_of
from tuner.kernels.core.operands import Array
from tuner.model.choosing import by_shape, plan_for
from tuner.model.readers.formats import open_model
from tuner.model.sizes import Sizes, settled
from tuner.sources.files import located
from tuner.sources.input_sizes import agrees, format_shape
from tuner.table.table import Table, shipped_table

_KEPT_PLANS = 16  # each holds its own prepared weights


class Model:
    """A whole model on a device. Threads may share it.

    `dtype` is what it computes in, f32 or f16; inputs and outputs keep the file's types and layouts.
    `inputs` gives the sizes to prepare for at once. Where the file leaves sizes open, each new size gets a
    plan when it is first run.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        table: Table | None = None,
        dtype: str | None = None,
        inputs: Mapping[str, Sequence[int]] | None = None,
        device: Any = None,
    ) -> None:
        if not isinstance(path, str | os.PathLike) or not isinstance(table, Table | None):
            raise InputError("Model takes a file's name, and as `table` a Table, such as Table.load(path)")
        self._name = os.fspath(path)
        with located(self._name):
            self._file = open_model(Path(os.path.expanduser(path)))  # noqa: PTH111
            self.dtype = one_of("type", dtype, FLOAT_DTYPES) if dtype else self._file.dtype
            self._given = settled(self._file, inputs or {})
        self.input_names, self.output_names = list(self._file.inputs), list(self._file.outputs)
        self._executor = shared_executor(device, table)
        target = self._executor.target
        self._table = by_shape((table or shipped_table(target) or Table(target)).on(target))
        self._lock = threading.Lock()  # a plan has one set of buffers
        self._loaded: dict[object, LoadedModel] = {}
        if self._given.keys() == self._file.inputs.keys():
            self._load(self._given, {})

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Array]:
        """As ONNX Runtime's `InferenceSession.run`: the named outputs, or all of them for None."""
        names = list(output_names or self.output_names)
        if isinstance(output_names, str) or not set(names) <= set(self.output_names):
            raise InputError(f"the outputs must be a list from {self.output_names}, not {output_names!r}")
        feed = self._checked(input_feed)
        settings = {name: feed.pop(name) for name, port in self._file.inputs.items() if port.is_setting}
        use_opencl()
        with self._lock:
            outputs = self._load({name: x.shape for name, x in feed.items()}, settings).run(feed, names)
        if self.dtype == "f16" and not all(map(_looks_finite, outputs)):
            warnings.warn(
                f"{self._name}: an output is not finite. Values over 65,504 do not fit in f16: check how the "
                "inputs are scaled, or run the model in f32",
                stacklevel=2,
            )
        return outputs

    def __call__(self, x: Any) -> Array:
        """For a model with one input and one output."""
        if len(self.input_names) != 1 or len(self.output_names) != 1:
            raise InputError(
                f"the model has the inputs {self.input_names} and the outputs {self.output_names}; "
                "call run(None, {name: array})"
            )
        return self.run(None, {self.input_names[0]: x})[0]

    def _checked(self, feed: Mapping[str, Any]) -> dict[str, Array]:
        if not isinstance(feed, Mapping) or feed.keys() != self._file.inputs.keys():
            given = list(feed) if isinstance(feed, Mapping) else type(feed).__name__
            raise InputError(f"the inputs must be a dict of {self.input_names}, not {given}")
        arrays = {name: np.asarray(feed[name], order="C") for name in self.input_names}
        for name, port in self._file.inputs.items():
            x = arrays[name]
            fits = port.shape is None or agrees(port.shape, x.shape) or x.shape == self._given.get(name)
            if x.dtype != port.element or not fits:
                shape = f" of shape {format_shape(port.shape)}" if port.shape else ""
                raise InputError(
                    f"the input {name} must be {port.element}{shape}, "
                    f"not {x.dtype} of shape {format_shape(x.shape) or '()'}"
                )
        return arrays

    def _load(self, sizes: Sizes, settings: Mapping[str, Array]) -> LoadedModel:
        """The plans that were used last are kept."""
        key = (*sizes.values(), *((x.shape, x.tobytes()) for x in settings.values()))
        if (loaded := self._loaded.pop(key, None)) is None:
            with located(self._name):
                plan = plan_for(self._file.graph(self.dtype, sizes, settings), self._table, self._executor)
            if len(self._loaded) == _KEPT_PLANS:
                del self._loaded[next(iter(self._loaded))]
            prebuild(self._executor, plan.plan.programs)
            loaded = LoadedModel(self._executor, plan)
        self._loaded[key] = loaded
        return loaded


def _looks_finite(y: Array) -> bool:
    """By a sample, since an overflow spreads, and reading a large output would cost as much as the run."""
    return bool(np.isfinite(y.reshape(-1)[:: y.size // 1024 | 1]).all())


def loaded_at(model: Model, sizes: Sizes) -> LoadedModel:
    """For measuring it. This is no part of the public interface."""
    return model._load(sizes, {})
