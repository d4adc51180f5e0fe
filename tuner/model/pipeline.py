"""Runs a model part by part, with ONNX Runtime for the nodes that the device does not get."""

import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tuner.compiler.readers.formats import open_model
from tuner.compiler.readers.model_file import Ports
from tuner.errors import InputError, Unsupported
from tuner.files import read_source

if TYPE_CHECKING:
    from tuner.compiler.readers.onnx.partition.parts import DeviceCall, Part

Values = dict[str, Any]
# Gets a part with its call and its inputs. Returns the outputs, or the reason to leave it to ONNX Runtime.
OnDevice = Callable[["Part", "DeviceCall", Values], Values | str]


class Visit(NamedTuple):
    """Says where a part ran. There is either a `call` on the device or a `reason` against it."""

    part: "Part"
    inputs: Values
    call: "DeviceCall | None"
    reason: str


class Pipeline:
    """`cause` is the error with which the model was refused as a whole.

    It is raised if there is no other way.
    """

    def __init__(self, path: Path, cause: Unsupported) -> None:
        if read_source(path)[1] != "onnx":
            raise cause
        try:
            from tuner.compiler.readers.onnx.partition.splitting import SplitFile
        except ModuleNotFoundError as error:
            raise InputError(
                f"{cause}. ONNX Runtime would run that for us: pip install {error.name}"
            ) from error
        self.file, self._cause = SplitFile(path), cause
        self._refused: dict[str, str] = {}  # the reason for each node, by its label
        self._parts = self.file.parts({})
        self._has_run, self._lock = False, threading.Lock()

    def run(self, feed: Mapping[str, Any], on_device: OnDevice, visits: list[Visit] | None = None) -> Values:
        """Until a run has succeeded, a node that turns out not to be ours has the model split anew."""
        with self._lock:
            before = self._refused, self._parts
            try:
                while isinstance(found := self._attempt(dict(feed), on_device, visits), Unsupported):
                    self._refused = self._refused | {found.node: found.cause}
                    kept = {part.key: part for part in self._parts}
                    self._parts = [kept.get(part.key, part) for part in self.file.parts(self._refused)]
            except InputError as error:
                self._refused, self._parts = before
                if self._has_run or str(error).startswith(str(self._cause)):
                    raise
                raise InputError(f"{self._cause}. And {error}") from error
            self._has_run = True
            return found

    def _attempt(
        self, values: Values, on_device: OnDevice, visits: list[Visit] | None
    ) -> Values | Unsupported:
        last_readers = {name: part for part in self._parts for name in part.inputs}
        made = []
        for part in self._parts:
            inputs = {name: values[name] for name in part.inputs if name in values}
            try:
                call = None if part.reasons else part.on_device(inputs)
                found = on_device(part, call, inputs) if call else "; ".join(part.reasons)
            except Unsupported as error:
                if not self._has_run and error.node and error.node not in self._refused:
                    return error
                found = str(error)
            if visits is not None:
                made.append(Visit(part, inputs, *((None, found) if isinstance(found, str) else (call, ""))))
            values |= part.on_cpu(inputs) if isinstance(found, str) else found
            for name in inputs.keys() - self.file.ports.outputs.keys():
                if last_readers[name] is part:
                    del values[name]
        if visits is not None:
            visits[:] = made
        return values


def open_whole_or_split(path: Path) -> tuple[Ports, Pipeline | None]:
    """Without a pipeline, the ports are those of a `ModelFile`."""
    try:
        return open_model(path), None
    except Unsupported as error:
        pipeline = Pipeline(path, error)
        return pipeline.file.ports, pipeline
