"""The child process: answers calls to a `OpenCLMeasurer` over its standard streams."""

import os
import pickle
import shutil
import signal
import sys
import threading
import traceback
from queue import SimpleQueue
from typing import Any

_Call = tuple[str, tuple[Any, ...], dict[str, Any]]


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # drivers print
    calls: SimpleQueue[_Call] = SimpleQueue()
    threading.Thread(target=_listen, args=(calls,), daemon=True).start()

    from tuner.device.opencl.executor import faults
    from tuner.device.opencl.measurer import OpenCLMeasurer
    from tuner.errors import TunerError

    measurer = OpenCLMeasurer()
    while True:
        name, args, keywords = calls.get()
        try:
            with faults():
                reply = getattr(measurer, name)(*args, **keywords)
        except (TunerError, OSError) as error:
            reply = error
        except Exception:
            reply = RuntimeError(f"in the device process: {traceback.format_exc()}")
        pickle.dump(reply, replies)
        replies.flush()


def _listen(calls: SimpleQueue[_Call]) -> None:
    """Input ends when the parent dies. Then this process ends too, even inside an endless kernel."""
    try:
        while True:
            calls.put(pickle.load(sys.stdin.buffer))
    finally:
        for folder in sys.argv[1:]:  # which a killed parent leaves
            shutil.rmtree(folder, ignore_errors=True)
        if hasattr(os, "killpg"):
            os.killpg(0, signal.SIGKILL)  # the compiler's helpers too
        os._exit(0)


if __name__ == "__main__":
    main()
