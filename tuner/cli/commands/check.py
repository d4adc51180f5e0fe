"""`tuner check`."""

from pathlib import Path
from typing import Annotated

import typer

from tuner.cli import options
from tuner.cli.commands.compare import Format, MaxSlowdown
from tuner.cli.commands.report import Sets
from tuner.kernels.core.layer import one_of


def check(
    baseline: Annotated[
        str | None, typer.Argument(help="An exported table, or a database, to check in the place of --db.")
    ] = None,
    db: options.Db = options.DEFAULT_DB,
    device: options.DeviceName = None,
    remote: options.Remote = None,
    runner: options.Runner = None,
    library_path: options.LibraryPath = None,
    max_slowdown: MaxSlowdown = 0.1,
    update: Annotated[bool, typer.Option("--update", help="Store today's results in the database.")] = False,
    files: Annotated[
        list[Path] | None,
        typer.Option(
            "--method", metavar="FILE.py", help="A file of your own methods, which is run. Repeatable."
        ),
    ] = None,
    format_: Format = "text",
    sets: Sets = None,
    dtypes: options.Dtypes = None,
    layouts: options.Layouts = None,
    fast_math: options.FastMath = False,
    max_error: options.MaxError = None,
    max_workspace: options.MaxWorkspace = None,
    jobs: Annotated[int | None, typer.Option(help="Builder processes. [what cores and memory allow]")] = None,
    cooldown: Annotated[str, typer.Option(help="How long to rest before timing a slow layer again.")] = "2s",
    deadline: Annotated[
        str, typer.Option(help="After this long, a build or a kernel counts as hung.")
    ] = "60s",
) -> None:
    """Check and time the stored winners and runners-up again, as after a driver update."""
    from tuner.kernels.own.files import load
    from tuner.reports.text.blocks import terminal_width
    from tuner.reports.text.changes import FORMATS, render
    from tuner.results.devices import Scope
    from tuner.sweep.check import recheck
    from tuner.sweep.settings import Settings, parse_duration
    from tuner.table.baseline import limits_of

    format_ = one_of("format", format_, FORMATS)
    for file in files or ():
        load(file)
    db = baseline or db
    limits = limits_of(db, options.limits(fast_math, max_error, max_workspace))
    scope = Scope(device=device, sets=sets or (), dtypes=dtypes or (), layouts=layouts or (), limits=limits)
    settings = Settings(
        limits=limits, jobs=jobs, cooldown_s=parse_duration(cooldown), deadline_s=parse_duration(deadline)
    )
    comparison = recheck(
        db,
        scope,
        settings,
        max_slowdown,
        update=update,
        remote=remote,
        runner=runner,
        library_path=library_path,
    )
    print(render(comparison, format_, terminal_width()), end="")
    raise typer.Exit(0 if comparison.passed else 1)
