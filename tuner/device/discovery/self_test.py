"""Listing and self-testing devices, in child processes because a broken driver can take one down."""

import warnings
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from tuner.device.address import RemoteMachine
from tuner.device.children.child import AnyChild, LocalChild, new_child
from tuner.device.discovery.missing_gpu import missing_gpu_cause
from tuner.device.listing import Device, candidates, remedy, strongest_first
from tuner.device.measure.answers import Answers
from tuner.device.measure.measurer import START_DEADLINE, Measurer
from tuner.errors import DeviceError, Fault, NotApplicable, Status
from tuner.kernels.core.layer import Layer
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.plan import Plan
from tuner.kernels.methods.registry import find_library
from tuner.kernels.probes import families, features


def list_devices(remote: str | None = None, runner: str | Path | None = None) -> list[Device]:
    """Lists the devices of this machine, or of `remote`. The arguments are `--remote` and `--runner`."""
    machine = RemoteMachine.named(remote, runner)
    with new_child(machine) as child:
        return _list(child, machine)


def absent(device: str, remote: str | None) -> str:
    """Returns the end of a message on a device that an export needs, with the way out."""
    advice = "" if remote else "; export where it is, or name its machine with --remote"
    return f"{remote or 'this machine'} has no {device}{advice}"


def self_test(device: Device) -> str | None:
    """Returns why the device cannot compute a small convolution, and the remedy; None if it can."""
    with new_child(device.remote) as child:
        return _self_test(child, device)


def choose_device(text: str | None, remote: str | None = None, runner: str | Path | None = None) -> Device:
    """Returns the strongest device that matches `text` and passes the self-test."""
    failures: list[str] = []
    machine = RemoteMachine.named(remote, runner)
    with new_child(machine) as lister:
        for device in candidates(_list(lister, machine), text):
            failure = self_test(device) if failures else _self_test(lister, device)
            if failure is None:
                for skipped in failures:
                    warnings.warn(f"passing over {skipped}", stacklevel=2)
                return with_proven_features(device, None if failures else lister)
            failures.append(f"{device.target.name}: {failure}")
    raise DeviceError("no working device. " + " ".join(failures))


def choose_with_library(text: str | None, library: str, path: Path | None) -> Device:
    """Returns the strongest device that matches `text` and on which the library passes the self-test."""
    failures = []
    for listed in candidates(list_devices(), text):
        try:
            device: Device = find_library(library).attach(listed, path)
            with LocalChild(library=library) as child:
                child.call(START_DEADLINE, Measurer.open, device)
                child.call(START_DEADLINE, Measurer.self_test)
        except Fault as fault:
            failures.append(f"{listed.target.name}: {fault.message}")
        else:
            for skipped in failures:
                warnings.warn(f"passing over {skipped}", stacklevel=2)
            return device
    raise DeviceError(f"the library runs on no device here. {'; '.join(failures)}. {remedy()}")


def with_proven_features(device: Device, child: AnyChild | None = None) -> Device:
    """Drops the features and families of kernels that fail. `child`, if given, has the device open."""
    target, tried = device.target, families.families(device.target)
    with ExitStack() as children:
        for name in (*tried, *target.features):
            try:
                if child is None:
                    child = new_child(device.remote)
                    children.callback(child.close)
                    child.call(START_DEADLINE, Measurer.open, device)
                if found := (families if name in tried else features).probe(name, target):
                    _require_right(child, *found)
            except (Fault, NotApplicable) as fault:
                cause = fault.message if isinstance(fault, Fault) else fault.reason
                what = f"sets the {name} kernels aside" if name in tried else f"goes without {name}"
                warnings.warn(f"{target.name} {what}: {cause}", stacklevel=2)
                kept = tuple(other for other in target.features if other != name)
                aside = (*target.set_aside, *[name] * (name in tried))
                target, child = replace(target, features=kept, set_aside=aside), None
    return replace(device, target=target)


def _require_right(child: AnyChild, layer: Layer, plan: Plan) -> None:
    answers = Answers.compute(layer, 0, whole=True)
    outcome = child.call(START_DEADLINE, Measurer.verify, answers, plan, Limits())
    if outcome.status is not Status.OK:
        raise Fault(outcome.status, outcome.message)


def _list(child: AnyChild, remote: RemoteMachine | None) -> list[Device]:
    try:
        found = strongest_first(child.call(START_DEADLINE, Measurer.devices))
    except Fault as fault:
        raise DeviceError(
            f"OpenCL could not list its devices: {fault.message}. {remedy(remote=remote)}"
        ) from None
    if not remote and all(device.target.kind != "gpu" for device in found) and (cause := missing_gpu_cause()):
        warnings.warn(f"OpenCL lists no GPU. {cause}", stacklevel=1)
    return found


def _self_test(child: AnyChild, device: Device) -> str | None:
    try:
        child.call(START_DEADLINE, Measurer.open, device)
        if (clock := child.call(START_DEADLINE, Measurer.self_test)) and clock.advice:
            warnings.warn(f"{device.target.name}: {clock.advice}", stacklevel=1)
    except (Fault, DeviceError) as failure:
        return f"the self-test failed ({failure}). {remedy(device.target, str(failure), device.remote)}"
    return None
