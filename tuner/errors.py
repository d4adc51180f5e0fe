"""Every exception that the package raises on purpose, and the statuses that they carry."""

from enum import StrEnum


class Status(StrEnum):
    """A configuration ends in one of these ways."""

    OK = "ok"
    INACCURATE = "inaccurate"  # timed, but over the error limit in force
    WRONG = "wrong"  # past any error limit, left output unwritten, or wrote outside a buffer
    NOT_APPLICABLE = "not-applicable"
    TOO_LARGE = "too-large"  # does not fit the device's memory or 32-bit indices
    OVER_WORKSPACE = "over-workspace"  # needs more than --max-workspace
    BUILD_ERROR = "build-error"
    BUILD_TIMEOUT = "build-timeout"
    LAUNCH_REFUSED = "launch-refused"  # by the driver, most often for needing too many registers
    SPILLS = "spills"  # not run: a mobile GPU's compiler could not keep its values in registers
    OUT_OF_MEMORY = "out-of-memory"
    CONTEXT_LOST = "context-lost"
    CRASH = "crash"
    TIMEOUT = "timeout"
    MACHINE_DOWN = "machine-down"  # was running when the machine stopped


class TunerError(Exception):
    """All our errors derive from this. The message is one line that names the cause."""


class InputError(TunerError, ValueError):
    """A layer, file, name or option cannot be used. Commands exit with 2."""


class Unsupported(InputError):
    """We cannot run this, but another runtime may. Where one `node` is at fault, `cause` says how."""

    node = cause = ""


class PastLimit(InputError):
    """The input is too large for us, and is not worth trying elsewhere."""


class StorageError(TunerError):
    """The database is locked, read-only, or on a full disk."""


class DeviceError(TunerError):
    """There is no working OpenCL device, or it went away."""


class DeviceGone(DeviceError):
    """A device that worked can no longer be opened."""

    def __init__(self, name: str, cause: object) -> None:
        super().__init__(name, str(cause))

    def __str__(self) -> str:
        return f"the device {self.args[0]} is gone: it can no longer be opened ({self.args[1]})"


class NotApplicable(TunerError):
    """`method` cannot compute a layer: `stage` refuses it for `reason`."""

    def __init__(self, method: str, stage: str, reason: str, status: Status = Status.NOT_APPLICABLE) -> None:
        super().__init__(method, stage, reason, status)
        self.method, self.stage, self.reason, self.status = method, stage, reason, status

    def __str__(self) -> str:
        return f"{self.method}, {self.stage}: {self.reason}"


class Fault(TunerError):
    """A configuration failed to build or run. A sweep stores it and goes on."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(status, message)
        self.status, self.message = status, message

    def __str__(self) -> str:
        return f"{self.status}: {self.message}"
