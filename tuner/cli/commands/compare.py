"""`tuner compare`."""

from typing import Annotated

import typer

from tuner.cli import options
from tuner.cli.commands.report import Sets
from tuner.kernels.core.layer import one_of

MaxSlowdown = Annotated[
    float, typer.Option("--max-slowdown", help="Exit 1 if a winner is slower by more than this fraction.")
]
Format = Annotated[str, typer.Option("--format", help="text, markdown or json.")]


def compare(
    a: Annotated[
        str,
        typer.Argument(help="The baseline: a database, an exported table, or a device or driver in --db."),
    ],
    b: Annotated[str, typer.Argument(help="What to judge against it, named in the same way.")],
    db: options.Db = options.DEFAULT_DB,
    devices: Annotated[
        list[str] | None,
        typer.Option("--device", metavar="TEXT", help="Part of a device's name. Twice: for A, then for B."),
    ] = None,
    max_slowdown: MaxSlowdown = 0.1,
    format_: Format = "text",
    sets: Sets = None,
    dtypes: options.Dtypes = None,
    layouts: options.Layouts = None,
    methods: options.Methods = None,
    fast_math: options.FastMath = False,
    max_error: options.MaxError = None,
    max_workspace: options.MaxWorkspace = None,
) -> None:
    """Compare the winners of two databases, devices or drivers, by layer and by step."""
    from tuner.reports.analysis import compare as comparing
    from tuner.reports.text.blocks import terminal_width
    from tuner.reports.text.changes import FORMATS, render
    from tuner.results.devices import Scope

    format_ = one_of("format", format_, FORMATS)
    scope = Scope(
        sets=sets or (),
        dtypes=dtypes or (),
        layouts=layouts or (),
        methods=methods or (),
        limits=options.limits(fast_math, max_error, max_workspace),
    )
    comparison = comparing.compare(a, b, db, scope, max_slowdown, devices or ())
    print(render(comparison, format_, terminal_width()), end="")
    raise typer.Exit(0 if comparison.passed else 1)
