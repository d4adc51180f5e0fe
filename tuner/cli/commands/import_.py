"""`tuner import`."""

from pathlib import Path
from typing import Annotated

import typer

from tuner.cli import options


def import_(
    timings: Annotated[Path, typer.Argument(help="A layer CSV with device, method and time_us columns.")],
    db: options.Db = options.DEFAULT_DB,
) -> None:
    """Store times measured elsewhere, so that a rule can be fitted to your own kernels."""
    from tuner.db.imported import EXTRA_COLUMNS, OPTIONAL_COLUMNS, import_times
    from tuner.db.store import Store
    from tuner.selection.derive import refit
    from tuner.sources.text.layer_csv import read_measurements

    rows = read_measurements(timings, EXTRA_COLUMNS, "time_us", OPTIONAL_COLUMNS)
    targets, count = import_times(db, timings.name, rows)
    with Store(db) as store:
        for target in targets:
            refit(store, target)
    report = options.command("report", db, "--device", "imported")
    print(f"Imported {count:,} unchecked times. `{report}` shows them.")
