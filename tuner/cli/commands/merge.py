"""`tuner merge`."""

from typing import Annotated

import typer

from tuner.cli import options


def merge(
    sources: Annotated[list[str], typer.Argument(metavar="DB...", help="Files or URLs. They are only read.")],
    db: options.Db = options.DEFAULT_DB,
) -> None:
    """Fold other databases into --db."""
    from tuner.reports.text.merging import merge_and_refit

    print(merge_and_refit(db, sources), end="")
