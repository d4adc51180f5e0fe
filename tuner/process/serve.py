"""The child's side: answers calls to one object over its standard streams."""

import gc
import os
import pickle
import pkgutil
import shutil
import signal
import sys
import threading
import traceback
from queue import SimpleQueue
from typing import IO, Any

from tuner.errors import TunerError
from tuner.process.child import Message, Service

_incoming: SimpleQueue[tuple[bytes, list[bytearray]]] = SimpleQueue()
_sending = threading.Lock()
_outgoing: IO[bytes]


def tell_parent(content: bytes) -> None:
    """Any thread may call this during a call from the parent."""
    _send(Message(content, False))


def ask_parent(content: bytes) -> bytes:
    """Only the thread that serves the parent's call may call this."""
    _send(Message(content, True))
    answer: bytes = _receive()
    return answer


def main() -> None:
    global _outgoing
    _outgoing = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # drivers print
    # On Windows, a library that looks at standard input as it loads, as NumPy does, waits for any read of it.
    calls = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if sys.platform == "win32":
        import msvcrt

        # Else a crash opens a dialogue, and the process stays until its deadline.
        msvcrt.SetErrorMode(msvcrt.SEM_FAILCRITICALERRORS | msvcrt.SEM_NOGPFAULTERRORBOX)
    threading.Thread(target=_listen, args=(calls, sys.argv[2:]), daemon=True).start()
    gc.disable()  # the imports make much that lasts, and no garbage
    service: Service = pkgutil.resolve_name(sys.argv[1])()
    gc.freeze()
    gc.enable()
    while True:
        try:
            name, args, keywords = _receive()
            with service.around_call():
                reply = getattr(service, name)(*args, **keywords)
        except (TunerError, OSError) as error:
            reply = error
        except Exception:
            reply = RuntimeError(f"in a child process: {traceback.format_exc()}")
        _send(reply)


def _receive() -> Any:
    """Unpickling imports modules, and two threads that import one package at once can both fail."""
    content, arrays = _incoming.get()
    return pickle.loads(content, buffers=arrays)


def _send(value: object) -> None:
    with _sending:
        _outgoing.write(pickle.dumps(value))
        _outgoing.flush()


def _listen(calls: IO[bytes], folders: list[str]) -> None:
    """Input ends when the parent dies. Then this process ends too, even inside an endless kernel."""
    try:
        while True:
            _incoming.put(pickle.load(calls))
    finally:
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
        if sys.platform == "win32":
            os.kill(os.getpid(), signal.SIGTERM)  # an exit would wait for the driver to unload
        else:
            os.killpg(0, signal.SIGKILL)  # a compiler's helpers too


if __name__ == "__main__":
    from tuner.process import serve  # under its own name, by which a service imports it too

    serve.main()
