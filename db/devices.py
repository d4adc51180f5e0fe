"""Naming and choosing the devices of a database."""

from collections.abc import Iterable, Sequence

from tuner.errors import InputError
from tuner.kernels.core.network import Network
from tuner.kernels.core.target import IMPORTED_VENDOR, Target

IMPORTED_SET = "imported: "  # starts the name of the network that an import's layers make


def imported_target(name: str) -> Target:
    """Times measured elsewhere belong to a device of their own, even where we measured one of that name."""
    return Target(name=name, vendor=IMPORTED_VENDOR)


def networks_of(target: Target, networks: Iterable[Network]) -> list[Network]:
    """Imported devices go with the sets that were imported, and ours with those that were swept."""
    return [one for one in networks if one.name.startswith(IMPORTED_SET) == target.imported]


def device_label(target: Target, among: Sequence[Target] = ()) -> str:
    """Returns the device's name, with what sets it apart from the others."""
    if target.imported:
        return f"{target.name} (imported)"
    namesakes = [t for t in among if t.name == target.name and t.model != target.model and not t.imported]
    return f"{target.name} ({target.vendor}, {target.compute_units} units)" if namesakes else target.name


def matching_devices(targets: Sequence[Target], text: str | None) -> list[Target]:
    """Returns the devices whose label is `text`, or else contains it, in any case. None matches all."""
    if text is None or not targets:
        return list(targets)
    labels = {target: device_label(target, targets).lower() for target in targets}
    found = [target for target in targets if labels[target] == text.lower()]
    found = found or [target for target in targets if text.lower() in labels[target]]
    if not found:
        by_name = ". A stored device is chosen by a part of its name, not by its number" * text.isdigit()
        raise InputError(f"no device matches {text!r}; the database has {_listed(targets, targets)}{by_name}")
    return found


def one_device(targets: Sequence[Target], text: str | None) -> Target:
    found = matching_devices(targets, text)
    if not found:
        raise InputError("the database holds no results; `tuner sweep` measures some")
    if len(found) > 1:
        raise InputError(f"name one device (--device, or device=) of {_listed(found, targets)}")
    return found[0]


def device_to_bundle(targets: Sequence[Target], text: str | None) -> Target:
    if not (target := one_device(targets, text)).runs_ours:
        raise InputError("imported times and a library's come with no kernels, so there is nothing to bundle")
    return target


def _listed(targets: Sequence[Target], among: Sequence[Target]) -> str:
    return ", ".join(repr(device_label(target, among)) for target in targets)
