"""The command, with a measuring process that reads a null pointer in its first trial.

The fault is not put into a kernel, since under Wine that can end one thread and leave the process waiting.
"""

import faulthandler
from pathlib import Path

from tuner.cli import main
from tuner.device.children.child import LocalChild
from tuner.device.opencl.measurer import OpenCLMeasurer


class Crashing(OpenCLMeasurer):
    def screen(self, *args):
        if not (token := Path("crashed")).exists():
            token.touch()
            faulthandler._read_null()
        return super().screen(*args)


if __name__ == "__main__":
    LocalChild.service = "crashing:Crashing"
    main()
