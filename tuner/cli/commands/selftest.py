"""`tuner selftest`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from tuner.cli import options


def selftest(
    output: Annotated[
        Path, typer.Option("-o", "--output", help="Write the checks and the table to this file, as JSON.")
    ] = Path("tuner-selftest.json"),
    time: Annotated[
        str | None,
        typer.Option(help="How long to tune after the checks; 0 for not at all. [15m on a GPU, else 0]"),
    ] = None,
    device: options.DeviceName = None,
    remote: options.Remote = None,
    runner: options.Runner = None,
) -> None:
    """Check and time every kind of kernel on a device, tune a GPU briefly, and write a file to send us."""
    from tuner.device.discovery.self_test import list_devices
    from tuner.device.listing import candidates
    from tuner.device.lock import exclusive
    from tuner.reports.output import check_output, deliver
    from tuner.selftest.forms import check_forms, form_cases
    from tuner.selftest.operators import check_operators
    from tuner.selftest.results import as_json, summary
    from tuner.selftest.table import tuned_table
    from tuner.sweep.settings import format_duration, parse_duration

    check_output(output)
    chosen = candidates(list_devices(remote, runner), device)[0]
    time_s = parse_duration(time or ("15m" if chosen.target.kind == "gpu" else 0))
    cases = form_cases(chosen.target)
    with exclusive(chosen.unit):
        print(f"Building and checking {len(cases)} convolutions on {chosen.target.name}.", file=sys.stderr)
        checks = list(check_forms(chosen, cases))
        if remote:
            print("The operators of whole models are checked only without --remote.", file=sys.stderr)
        else:
            print("Checking the operators of whole models.", file=sys.stderr)
            checks += check_operators(chosen)
    print(summary(chosen.target, checks), end="")
    table = None
    try:
        if time_s:
            print(f"Tuning for {format_duration(time_s)}. Ctrl-C keeps the checks alone.", file=sys.stderr)
            table = tuned_table(chosen, time_s)
            print(f"Layers with a measured winner: {len(table.measured)}.")
    finally:
        deliver(as_json(chosen.target, checks, table), output)
        print(f"\nWrote {output}. It holds no personal data, so you can attach it to an issue.")
    raise typer.Exit(0 if all(check.passed for check in checks) else 1)
