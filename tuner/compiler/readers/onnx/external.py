"""The weights that an ONNX model keeps in other files.

ONNX's own loader refuses links, of which a Hugging Face cache consists. Here the model may name only a place
within its folder. As in ONNX Runtime, a link there may lead into that folder, or into the one that the
model's own link leads to. A stranger's model thus cannot put another of the user's files into a bundle.
"""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from onnx import GraphProto, NodeProto, TensorProto

from tuner.compiler.readers.onnx.parsing import subgraphs
from tuner.errors import InputError


def in_attributes(nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
    for node in nodes:
        for item in node.attribute:
            yield from [item.t] if item.HasField("t") else item.tensors
            if item.HasField("sparse_tensor"):
                yield from (item.sparse_tensor.values, item.sparse_tensor.indices)
        for graph in subgraphs(node):
            yield from stored_tensors(graph)


def stored_tensors(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    yield from (one for sparse in graph.sparse_initializer for one in (sparse.values, sparse.indices))
    yield from in_attributes(graph.node)


def load_external(tensors: Iterable[TensorProto], model: Path) -> None:
    """Puts the values into each of the tensors that refers to another file."""
    for tensor in tensors:
        if tensor.data_location != TensorProto.EXTERNAL:
            continue
        entries = {entry.key: entry.value for entry in tensor.external_data}
        try:
            tensor.raw_data = _read(model, entries["location"], entries.get("offset"), entries.get("length"))
        except (OSError, ValueError) as error:
            cause = f"{entries['location']}: {getattr(error, 'strerror', None) or error}"
            raise InputError(f"its weights are in another file, which cannot be read ({cause})") from error
        tensor.data_location = TensorProto.DEFAULT
        del tensor.external_data[:]


def _read(model: Path, location: str, offset: str | None, length: str | None) -> bytes:
    relative = Path(os.path.normpath(location))
    if relative.anchor or ".." in relative.parts:
        raise ValueError("it must be named by a relative path within the model's folder")
    path = Path(os.path.realpath(model.parent / relative))
    if not any(map(path.is_relative_to, (model.parent.resolve(), model.resolve().parent))):
        raise ValueError("it is a link that leads out of the model's folder")
    size_bytes, start = path.stat().st_size, int(offset or 0)
    if not path.is_file():  # a pipe would never end
        raise ValueError("it is not a regular file")
    end = start + int(length) if length else size_bytes
    if not 0 <= start <= end <= size_bytes:
        raise ValueError(f"it has {size_bytes:,} bytes, and bytes {start:,} to {end:,} are wanted")
    with path.open("rb") as file:
        file.seek(start)
        return file.read(end - start)
