"""A device process that is killed in the call $KILLED_IN. With $DEVICE_GONE it takes the device too."""

import os
import signal
from pathlib import Path

from tuner.device.opencl import measurer
from tuner.process import serve

gone = os.environ.get("DEVICE_GONE")


def die(*_):
    if gone:
        Path(gone).touch()
        os._exit(1)
    os.kill(os.getpid(), signal.SIGKILL)


if gone and Path(gone).exists():
    measurer.devices = dict
setattr(measurer.OpenCLMeasurer, os.environ.get("KILLED_IN", "screen"), die)
serve.main()
