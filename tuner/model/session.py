"""`inference_session`: a session of ONNX Runtime's whose one node is a `Model`, run through our provider."""

import ctypes
import logging
import os
import secrets
import threading
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from tuner.compiler.readers.model_file import NO_NUMBERS
from tuner.errors import InputError
from tuner.files import located, needs_extra, read_source
from tuner.model.model import Model, ports_of
from tuner.model.provider import provider_library
from tuner.runtime.models import MAX_RANK
from tuner.runtime.sources import PROVIDER_NAME
from tuner.table.table import Table

_models = WeakValueDictionary[bytes, Model]()  # by their tokens. Each session keeps its own alive.
_registering = threading.Lock()


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("type", ctypes.c_int),
        ("rank", ctypes.c_size_t),
        ("shape", ctypes.c_int64 * MAX_RANK),
    )


def inference_session(
    path: str | os.PathLike[str], table: Table | None = None, dtype: str | None = None, **options: Any
) -> Any:
    """Returns an `onnxruntime.InferenceSession` for the model. The arguments are those of `Model`."""
    with located(path), needs_extra("onnxruntime"):
        import onnxruntime

        from tuner.compiler.readers.onnx.parsing import parse
        from tuner.compiler.readers.onnx.partition import contexts
    foreign = options.keys() & {"sess_options", "providers", "provider_options"}
    if foreign or isinstance(path, bytes) or isinstance(table, onnxruntime.SessionOptions):
        raise InputError(
            "inference_session takes a file's name and the arguments of tuner.Model, not ONNX Runtime's"
        )
    model, file = Model(path, table, dtype, **options), Path(path).expanduser()
    ports, (data, kind) = ports_of(model), read_source(file)
    if any(one.element in NO_NUMBERS for one in (*ports.inputs.values(), *ports.outputs.values())):
        logging.getLogger("tuner").warning(
            "%s: it takes or gives more than numbers, so it runs on the CPU", path
        )
        return onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    with _registering:
        _library()
    _models[token := f"python:{secrets.token_hex(16)}".encode()] = model
    plain = parse(data) if kind == "onnx" else contexts.from_ports(ports)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1  # it has nothing to compute
    ours = [one for one in onnxruntime.get_ep_devices() if one.ep_name == PROVIDER_NAME]
    settings.add_provider_for_devices(ours[-1:], {})
    session = onnxruntime.InferenceSession(contexts.as_one_node(plain, token).SerializeToString(), settings)
    session.disable_fallback()  # which would try our node on the CPU, and hide its error
    session.tuner_model = model
    return session


@cache
def _library() -> ctypes.CDLL:
    import onnxruntime

    library = ctypes.CDLL(path := provider_library())
    library.tuner_provider_output.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.POINTER(_Tensor)
    library.tuner_provider_serve(_run)
    onnxruntime.register_execution_provider_library("tuner for Python", path)
    return library


@ctypes.CFUNCTYPE(  # type: ignore[untyped-decorator]
    ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(_Tensor), ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t
)
def _run(token: bytes, inputs: Any, call: int, message: int, room: int) -> int:
    from tuner.compiler.readers.onnx.partition.contexts import dtype_of, number_of

    try:
        if not (model := _models.get(token)):
            raise InputError("the node belongs to a session that has ended, or to another process")
        feed = {}
        for name, x in zip(model.input_names, inputs, strict=False):
            feed[name] = np.empty(x.shape[: x.rank], dtype_of(x.type))
            ctypes.memmove(feed[name].ctypes.data, x.data, feed[name].nbytes)
        for number, y in enumerate(np.asarray(one, order="C") for one in model.run(None, feed)):
            place = _Tensor(None, number_of(y.dtype), y.ndim, y.shape)
            if _library().tuner_provider_output(call, number, place):
                return 1
            ctypes.memmove(place.data, y.ctypes.data, y.nbytes if place.data else 0)
    except BaseException as error:  # no exception can pass through C
        said = (str(error) or repr(error)).encode()[: room - 1].decode(errors="ignore").encode() + b"\0"
        ctypes.memmove(message, said, len(said))
        return 1
    return 0
