"""`tuner trials` prints a table for each device, and each layer or step."""

import pandas as pd

from tuner.kernels.core.layer import COLUMNS, Layer
from tuner.kernels.core.space import format_params
from tuner.reports.text.blocks import Block, Grid, Heading, as_text
from tuner.reports.wording import brief, digits

_KEY = (
    "These are the quick times of screening, and - is a figure that was not measured. The best trials are "
    "timed again in the finals, which pick the winners. `tuner report` has those times. The cause of a "
    "failure follows its parameters."
)


def trials_text(frame: pd.DataFrame) -> str:
    """`frame` is as `read_trials` gives it."""
    tables: dict[str, list[tuple[str, ...]]] = {}
    for row in frame.convert_dtypes().to_dict("records"):
        known = {str(name): value for name, value in row.items() if not pd.isna(value)}
        params = {name.removeprefix("params_"): v for name, v in known.items() if name.startswith("params_")}
        notes = ["default"] * known["is_default"] + ["outdated"] * known["outdated"]
        if "step" in known:
            shape = f"{known['description']} {known['dtype']} ({known['step'][:8]})"
        else:
            shape = Layer.from_columns({name: known.get(name) for name in COLUMNS}).describe()
        title = f"{shape} on {known['device']}, driver {known['driver']}"
        if known.get("name") not in (None, "", shape):
            title = f"{known['name']}: {title}"
        tables.setdefault(title, []).append(
            (
                known["method"],
                str(known["number"]),
                ", ".join([known["status"], *notes]),
                *(digits(known.get(name)) for name in ("time_us", "device_us")),
                f"{known['error']:.1e}" if "error" in known else "-",
                "; ".join(filter(None, [format_params(params), brief(known.get("message", ""))])),
            )
        )
    blocks: list[Block] = []
    for title, rows in tables.items():
        titles = ("method", "trial", "status", "us", "device us", "error", "parameters")
        blocks += [Heading(title), Grid(titles, "<><>>><", sorted(rows, key=lambda row: row[0]))]
    return as_text(
        [*blocks, _KEY] if blocks else ["The database holds no trials. `tuner sweep` measures some."]
    )
