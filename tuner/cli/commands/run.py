"""`tuner run`."""

from dataclasses import asdict
from typing import Annotated

import typer

from tuner.cli import options
from tuner.kernels.core.layer import one_of
from tuner.paths import file_label


def run(
    model: Annotated[str, typer.Argument(help="An ONNX or a TFLite file.")],
    db: options.DbIfAny = None,
    device: options.DeviceName = None,
    dtype: Annotated[str | None, typer.Option(help="f32 or f16. [the file's]")] = None,
    inputs: options.Inputs = None,
    methods: Annotated[
        list[str] | None,
        typer.Option(
            "--method",
            callback=options.method_names,
            metavar="FILE.py",
            help="Run this file of your own methods, so that they are used where they won. Repeatable.",
        ),
    ] = None,
    fast_math: options.FastMath = False,
    profile: Annotated[bool, typer.Option("--profile", help="Say where the time goes.")] = False,
    compare: Annotated[
        bool, typer.Option("--compare", help="Also run ONNX Runtime or LiteRT: its time, and our error.")
    ] = False,
    format_: Annotated[str, typer.Option("--format", help="text or json.")] = "text",
) -> None:
    """Run a whole model, on real or random inputs, and print its time and peak memory.

    With --format json, the output is also a baseline for `tuner check MODEL`.
    """
    from tuner.cli.models.profiling import Subject, measure
    from tuner.cli.models.tables import local_table
    from tuner.db.backend.address import masked
    from tuner.reports.output import json_text
    from tuner.reports.text.model_run import run_text
    from tuner.table.baseline import is_table

    format_ = one_of("format", format_, ("text", "json"))
    named = [("--db", db and not is_table(db) and masked(db)), ("--device", device), ("--dtype", dtype)]
    named += [("--input", one) for one in inputs or ()]
    flags = [word for flag, value in named if value for word in (flag, value)] + ["--fast-math"] * fast_math
    table = local_table(options.db_if_any(db), device, options.limits(fast_math, None, None))
    subject = Subject(model, table, device, dtype, inputs or ())
    found = measure(subject, profile=profile, compare=compare, as_baseline=format_ == "json")
    data = asdict(found) | {"model": file_label(model)}
    print(json_text(data) if format_ == "json" else run_text(found, flags), end="")
