"""`tuner check`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from tuner.cli import options
from tuner.cli.commands.compare import Format, MaxSlowdown
from tuner.cli.commands.report import Sets
from tuner.errors import InputError
from tuner.kernels.core.layer import one_of
from tuner.kernels.core.limits import Limits
from tuner.paths import file_label

_OF_TABLES = {"remote", "runner", "update", "sets", "layouts", "jobs", "cooldown", "deadline"}


def check(
    context: typer.Context,
    baseline: Annotated[
        str | None,
        typer.Argument(
            metavar="[MODEL|TABLE]",
            help="A model's file; or an exported table or a database, to check in the place of --db.",
        ),
    ] = None,
    earlier_run: Annotated[
        Path | None,
        typer.Option(
            "--baseline",
            metavar="FILE",
            help="For a model: what `tuner run --format json` wrote. [the untuned model]",
        ),
    ] = None,
    inputs: options.Inputs = None,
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
    """Compare a model's time and answers with a baseline, or check and time the stored winners again."""
    from tuner.cli.models.variants import is_model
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
    if baseline and (earlier_run or is_model(baseline)):
        _check_model(context, baseline, options.limits(fast_math, max_error, max_workspace), format_)
    if earlier_run or inputs:
        raise InputError("--baseline and --input go with a model: tuner check MODEL --baseline FILE")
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


def _check_model(context: typer.Context, model: str, limits: Limits, format_: str) -> NoReturn:
    from tuner.cli.models.checking import check_model
    from tuner.cli.models.tables import local_table
    from tuner.reports.output import json_text
    from tuner.reports.text.model_run import check_text

    values = context.params
    given = {
        name for name in values if (origin := context.get_parameter_source(name)) and origin.name != "DEFAULT"
    }
    for one in context.command.params:
        if one.name in given & _OF_TABLES:
            raise InputError(f"{one.opts[0]} is for checking a table or a database, not a model")
    if len(values["dtypes"] or ()) > 1 or format_ not in ("text", "json"):
        raise InputError("a model is checked in one --dtype, and its --format is text or json")
    table = local_table(options.db_if_any(values["db"] if "db" in given else None), values["device"], limits)
    found = check_model(
        model,
        values["earlier_run"] and Path(values["earlier_run"]),
        table,
        values["device"],
        next(iter(values["dtypes"] or ()), None),
        values["inputs"] or (),
        values["max_slowdown"],
    )
    data = asdict(found) | {"model": file_label(model), "against": file_label(found.against)}
    print(json_text({"passed": found.passed} | data) if format_ == "json" else check_text(found), end="")
    raise typer.Exit(0 if found.passed else 1)
