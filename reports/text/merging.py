"""`tuner merge` prints what each source added."""

from collections.abc import Sequence

from tuner.db.merge import Added
from tuner.reports.text.blocks import Grid, as_text


def merged_text(added: Sequence[Added]) -> str:
    rows = [
        (one.source, *(f"{count:,}" for count in (one.trials, one.known, one.rounds, one.imported_times)))
        for one in added
    ]
    titles = ("source", "new trials", "had already", "new final rounds", "imported times")
    return as_text([Grid(titles, "<>>>>", rows)])
