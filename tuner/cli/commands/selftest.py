"""`tuner selftest`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from tuner.cli import options


def selftest(
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Write every check to this file, as JSON.")
    ] = None,
    device: options.DeviceName = None,
    remote: options.Remote = None,
    runner: options.Runner = None,
) -> None:
    """Check and time every kind of kernel on a device. It takes a few minutes."""
    from tuner.device.discovery.self_test import list_devices
    from tuner.device.listing import candidates
    from tuner.device.lock import exclusive
    from tuner.reports.output import check_output, deliver
    from tuner.selftest.forms import check_forms, form_cases
    from tuner.selftest.operators import check_operators
    from tuner.selftest.results import as_json, summary

    check_output(output)
    chosen = candidates(list_devices(remote, runner), device)[0]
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
    if output:
        deliver(as_json(chosen.target, checks), output)
        print(f"\nWrote {output}. It holds no personal data, so you can attach it to a bug report.")
    raise typer.Exit(0 if all(check.passed for check in checks) else 1)
