"""`tuner report`."""

import gc
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli import options
from tuner.errors import InputError
from tuner.paths import file_label

if TYPE_CHECKING:
    from tuner.selection.scoring import Chooser

Sets = Annotated[list[str] | None, typer.Option("--set", help="Only a swept set or file. Repeatable.")]


def report(
    db: options.Db = options.DEFAULT_DB,
    device: options.DeviceName = None,
    format_: Annotated[str, typer.Option("--format", help="text, csv, json, markdown or html.")] = "text",
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Write to this file.")] = None,
    detail: Annotated[
        bool, typer.Option("--detail", help="Show every layer, each kernel's time and every rule's score.")
    ] = False,
    layer: options.LayerText = None,
    top: options.Top = None,
    sets: Sets = None,
    dtypes: options.Dtypes = None,
    layouts: options.Layouts = None,
    methods: options.Methods = None,
    rules: Annotated[
        list[Path] | None,
        typer.Option("--rule", help="Score your own rule: a .py file, which is run, or a .csv. Repeatable."),
    ] = None,
    fast_math: options.FastMath = False,
    max_error: options.MaxError = None,
    max_workspace: options.MaxWorkspace = None,
) -> None:
    """Show what was measured, which method wins where, and the rule that follows from it."""
    gc.set_threshold(100_000)  # what a report reads stays in use, so most collections would free nothing
    from tuner.reports.analysis.layer_filter import LayerFilter
    from tuner.reports.output import deliver
    from tuner.reports.report import make_report
    from tuner.reports.text.blocks import WIDTH, terminal_width
    from tuner.results.devices import Scope

    scope = Scope(
        device=device,
        sets=sets or (),
        dtypes=dtypes or (),
        layouts=layouts or (),
        methods=methods or (),
        limits=options.limits(fast_math, max_error, max_workspace),
    )
    limits = ["--fast-math"] * fast_math
    limits += [f"--max-error={max_error}"] * (max_error is not None)
    limits += [f"--max-workspace={max_workspace}"] * (max_workspace is not None)
    layers = _repeated("--dtype", dtypes) + _repeated("--layout", layouts)
    chosen = _repeated("--method", methods)
    filters = {"report": layers + chosen, "check": layers, "export": chosen}  # those that each takes
    shown_db = db if sys.stdout.isatty() and not output else _for_others(db)
    text = make_report(
        db,
        scope,
        format_,
        detail=detail,
        wanted=LayerFilter(layer, top),
        own_rules={str(path): _read_rule(path) for path in rules or ()},
        command=lambda name, *words: options.command(name, shown_db, *words, *filters.get(name, ()), *limits),
        width=WIDTH if output else terminal_width(),
    )
    deliver(text, output)
    gc.freeze()  # nor would the one at exit


def _for_others(db: str) -> str:
    """A report in a file or a pipe may be handed on, so there `...` stands for the database's folders."""
    from tuner.db.backend.location import locate

    path = locate(db).path
    if path is None or db == file_label(db):
        return db
    return path.name if path.parent == Path.cwd() else f".../{path.name}"


def _repeated(flag: str, values: list[str] | None) -> list[str]:
    return [word for value in values or () for word in (flag, value)]


def _read_rule(path: Path) -> "Chooser":
    from tuner.selection.own_rules import listed_rule, python_rule
    from tuner.sources.text.layer_csv import read_rows

    if path.suffix.lower() == ".py":
        return python_rule(path)
    if path.suffix.lower() != ".csv":
        raise InputError(f"a rule is a .py or a .csv file, not {path}")
    return listed_rule(
        path, ((line, layer, cells["method"]) for line, layer, cells in read_rows(path, ["method"]))
    )
