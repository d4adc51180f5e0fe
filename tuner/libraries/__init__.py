"""Other people's libraries, tuned by the same sweep. Each is a folder with a subclass of `Library`."""

from tuner.kernels.core.libraries import LIBRARIES
from tuner.libraries.acl.library import Acl

LIBRARIES["acl"] = Acl()  # under the name that `--library` takes
