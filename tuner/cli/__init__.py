"""The `tuner` command. Each command parses, calls one function and prints.

Commands import their work inside the function, which keeps `tuner --help` quick.
"""

import logging
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from tuner.cli.commands.check import check
from tuner.cli.commands.compare import compare
from tuner.cli.commands.devices import devices
from tuner.cli.commands.explain import explain
from tuner.cli.commands.export import export
from tuner.cli.commands.import_ import import_
from tuner.cli.commands.layers import layers
from tuner.cli.commands.merge import merge
from tuner.cli.commands.report import report
from tuner.cli.commands.run import run
from tuner.cli.commands.selftest import selftest
from tuner.cli.commands.source import source
from tuner.cli.commands.sweep import sweep
from tuner.cli.commands.trials import trials
from tuner.cli.commands.validate import validate
from tuner.cli.console import prepare_console, reader_has_left, with_patterns_expanded
from tuner.cli.passwords import hide_passwords
from tuner.device.folders import NO_ROOM, full_folder, temporary_folder
from tuner.errors import InputError, TunerError

app = typer.Typer(
    help="Measure which OpenCL convolution is fastest on your device.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(sweep)
app.command()(run)
app.command()(devices)
app.command()(selftest)
app.command()(layers)
app.command()(validate)
app.command()(explain)
app.command()(report)
app.command()(trials)
app.command()(source)
app.command()(export)
app.command()(check)
app.command()(compare)
app.command()(merge)
app.command("import")(import_)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"tuner {version('conv-tuner')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show a traceback with an error.")] = False,
) -> None:
    """`main` takes --debug off the command line wherever it stands; this puts it in the help."""


def main() -> None:
    args = [arg for arg in sys.argv[1:] if arg != "--debug"]
    debug = len(args) < len(sys.argv) - 1
    hide_passwords(args)
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    logging.getLogger("tuner").addHandler(logging.NullHandler())  # the commands say the same in their output
    prepare_console()
    try:
        app(with_patterns_expanded(args), prog_name="tuner")
    except Exception as error:
        if reader_has_left(error):
            os._exit(0)
        if debug:
            raise
        cause, status = _explain(error)
        print(f"error: {cause}", file=sys.stderr)
        sys.exit(status)


def _explain(error: Exception) -> tuple[str, int]:
    """Returns the message and the exit status. A full disk is no fault of the input."""
    if isinstance(error, TunerError):
        full = getattr(error.__cause__, "errno", None) in NO_ROOM
        return str(error), 2 if isinstance(error, InputError) and not full else 1
    if not isinstance(error, OSError):
        return f"{type(error).__name__}: {error} (--debug shows where)", 1
    if error.errno not in NO_ROOM and "No usable temporary directory" not in str(error):
        return str(error), 2
    if error.filename:
        return f"cannot write in {Path(error.filename).absolute().parent}: {error.strerror}", 1
    # A failed write names no file, and a large temporary file is gone by now.
    guess = f"Free some space where the output goes, or in the temporary folder {temporary_folder()}."
    return f"{error.strerror}. {full_folder() or guess}", 1
