"""Listing and self-testing devices, in child processes because a broken driver can take one down."""

import warnings

from tuner.device.child import Child
from tuner.device.listing import Listed, candidates, remedy, strongest_first
from tuner.kernels.errors import DeviceError, Fault

START_DEADLINE_S = 120.0


def list_devices() -> list[Listed]:
    with Child() as child:
        return _list(child)


def self_test(device: Listed) -> str | None:
    """Why the device cannot compute a small convolution, and the remedy; None if it can."""
    with Child() as child:
        return _self_test(child, device)


def choose_device(text: str | None) -> Listed:
    """The strongest device that matches `text` and passes the self-test."""
    failures: list[str] = []
    with Child() as lister:
        for device in candidates(_list(lister), text):
            failure = self_test(device) if failures else _self_test(lister, device)
            if failure is None:
                for skipped in failures:
                    warnings.warn(f"passing over {skipped}", stacklevel=2)
                return device
            failures.append(f"{device.target.name}: {failure}")
    raise DeviceError("no working device. " + " ".join(failures))


def _list(child: Child) -> list[Listed]:
    try:
        return strongest_first(child.call("devices", deadline_s=START_DEADLINE_S))
    except Fault as fault:
        raise DeviceError(f"OpenCL could not list its devices: {fault.message}. {remedy()}") from None


def _self_test(child: Child, device: Listed) -> str | None:
    try:
        child.call("open", device, deadline_s=START_DEADLINE_S)
        child.call("self_test", deadline_s=START_DEADLINE_S)
    except (Fault, DeviceError) as failure:
        return f"the self-test failed ({failure}). {remedy(device.target, str(failure))}"
    return None
