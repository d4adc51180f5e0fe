"""`tuner devices`."""

from typing import Annotated

import typer

from tuner.cli import options
from tuner.kernels.core.layer import one_of


def devices(
    format_: Annotated[str, typer.Option("--format", help="text or json.")] = "text",
    remote: options.Remote = None,
    runner: options.Runner = None,
) -> None:
    """List the OpenCL devices with their limits, and test each."""
    from tuner.device.discovery.inventory import as_json, as_text, take_inventory

    render = as_json if one_of("format", format_, ("text", "json")) == "json" else as_text
    inventory = take_inventory(remote, runner)
    print(render(inventory))
    raise typer.Exit(0 if any(entry["default"] for entry in inventory) else 1)
