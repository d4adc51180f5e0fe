"""`tuner merge`: the merge itself, the rules that it makes out of date, and what it says."""

from collections.abc import Sequence

from tuner.db.merge import merge
from tuner.db.store import Store
from tuner.reports.text.blocks import Grid, as_text
from tuner.results.picking import pick


def merge_and_refit(db: str, sources: Sequence[str]) -> str:
    added = merge(db, sources, pick)
    if changed := {model for one in added for model in one.models}:
        from tuner.selection.derive import refit

        with Store(db) as store:
            for target in store.targets():
                if target.model in changed:
                    refit(store, target)
    rows = [
        (one.source, *(f"{count:,}" for count in (one.trials, one.known, one.rounds, one.imported_times)))
        for one in added
    ]
    titles = ("source", "new trials", "had already", "new final rounds", "imported times")
    return as_text([Grid(titles, "<>>>>", rows)])
