"""What `tuner devices` shows."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tuner.device.discovery.self_test import list_devices, self_test, with_proven_features
from tuner.device.listing import candidates
from tuner.kernels.core.limits import format_size


def take_inventory(remote: str | None = None, runner: Path | None = None) -> list[dict[str, Any]]:
    """Lists the devices, strongest first. The default is the first that passes its self-test."""
    entries: list[dict[str, Any]] = []
    for index, device in enumerate(candidates(list_devices(remote, runner), None)):
        failure = self_test(device)
        device = device if failure else with_proven_features(device)
        default = failure is None and not any(entry["default"] for entry in entries)
        facts = {"index": index, **asdict(device.target), "family": device.target.family, "unit": device.unit}
        aside = ", ".join(device.target.set_aside)
        verdict = failure or (f"ok, but for these kernels, which are set aside: {aside}" if aside else "ok")
        entries.append(facts | {"default": default, "self_test": verdict})
    return entries


def as_json(inventory: list[dict[str, Any]]) -> str:
    return json.dumps(inventory, indent=2)


def as_text(inventory: list[dict[str, Any]]) -> str:
    return "\n\n".join(map(_paragraph, inventory))


def _paragraph(entry: dict[str, Any]) -> str:
    memory, buffer, local = (
        format_size(entry[f"{name}_bytes"]) for name in ("global_memory", "max_buffer", "local_memory")
    )
    features = [
        name
        for name, has in (("half arithmetic", entry["half_math"]), ("images", min(entry["max_image_size"])))
        if has
    ] + list(entry["features"])
    return (
        f"{entry['index']}: {entry['name']}{' (default)' * entry['default']}\n"
        f"   family      {entry['family']}, {entry['compute_units']} compute units, at {entry['unit']}\n"
        f"   driver      {entry['platform']} {entry['driver']}\n"
        f"   memory      {memory}, {buffer} in one buffer, {local} local\n"
        f"   work-group  {entry['max_work_group_size']} items\n"
        f"   features    {', '.join(features) or 'none'}\n"
        f"   self-test   {entry['self_test']}"
    )
