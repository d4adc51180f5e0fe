"""`tuner merge`."""

from typing import Annotated

import typer

from tuner.cli import options


def merge(
    sources: Annotated[list[str], typer.Argument(metavar="DB...", help="Files or URLs. They are only read.")],
    db: options.Db = options.DEFAULT_DB,
) -> None:
    """Fold other databases into --db."""
    from tuner.db import merge as merging
    from tuner.db.store import Store
    from tuner.reports.text.merging import merged_text
    from tuner.results.picking import pick
    from tuner.selection.derive import refit

    added = merging.merge(db, sources, pick)
    with Store(db) as store:
        for target in store.targets():
            if any(target.model in one.models for one in added):
                refit(store, target)
    print(merged_text(added), end="")
