"""A `Measurer` that a bad kernel may kill: in a child process here, or behind the link to another machine."""

import tempfile
from pathlib import Path

from tuner.device.address import RemoteMachine
from tuner.device.cache import cache_folder
from tuner.device.measure.measurer import Measurer
from tuner.device.remote.child import RemoteChild
from tuner.kernels.methods.registry import find_library
from tuner.process.child import Child, S

SCRATCH = "TUNER_CHILD_FOLDER"  # the variable that names a folder which lasts as long as the child


class OpenCLChild(Child[S]):
    """A child that builds kernels. It deletes `folders` if this process is killed."""

    def __init__(self, service: str, *folders: Path) -> None:
        # PoCL's own cache has no size limit, so it lasts only as long as the child.
        self._scratch = tempfile.TemporaryDirectory(prefix="conv-tuner-", ignore_cleanup_errors=True)
        environment = {
            "POCL_CACHE_DIR": self._scratch.name,
            # Else PoCL compiles again at the first launch, in the measuring process.
            "POCL_WORK_GROUP_SPECIALIZATION": "0",
            "PYOPENCL_NO_CACHE": "1",
            # One queue needs no more, and NVIDIA's driver then makes a context several times as fast.
            "CUDA_DEVICE_MAX_CONNECTIONS": "1",
            SCRATCH: self._scratch.name,
            "TUNER_CACHE": str(cache_folder()),
        }
        super().__init__(service, environment=environment, folders=[Path(self._scratch.name), *folders])

    def close(self) -> None:
        super().close()
        self._scratch.cleanup()


class LocalChild(OpenCLChild[Measurer]):
    service = "tuner.device.opencl.measurer:OpenCLMeasurer"

    def __init__(self, *folders: Path, library: str = "") -> None:
        super().__init__(find_library(library).measurer or self.service, *folders)


AnyChild = LocalChild | RemoteChild


def new_child(remote: RemoteMachine | None, *folders: Path, library: str = "") -> AnyChild:
    """A local child deletes `folders` if this process is killed."""
    return RemoteChild(remote) if remote else LocalChild(*folders, library=library)
