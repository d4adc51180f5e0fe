"""What the self-test found, for a person and for a bug report."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version

from tuner.errors import Status
from tuner.kernels.core.outcome import Outcome
from tuner.kernels.core.target import Target
from tuner.kernels.methods.plans import code_hash
from tuner.paths import without_folders
from tuner.reports.output import json_text
from tuner.reports.text.blocks import Block, Grid, as_text
from tuner.reports.wording import brief, counted
from tuner.table.table import Table


@dataclass(frozen=True)
class Check:
    kind: str  # a method, or `operator`
    name: str  # the form, or the operator
    case: str  # what it was given
    outcome: Outcome
    error_limit: float

    @property
    def passed(self) -> bool:
        return self.outcome.status is Status.OK


def as_json(target: Target, checks: Sequence[Check], table: Table | None) -> str:
    """It names no host, user, folder or serial number."""
    rows = [
        {"kind": one.kind, "name": one.name, "case": one.case, "status": one.outcome.status}
        | {name: getattr(one.outcome, name) for name in ("error", "time_us", "device_us", "gpu_mhz")}
        | {"message": without_folders(one.outcome.message)}
        for one in checks
    ]
    about = {"tuner": version("conv-tuner"), "code_hash": code_hash(), "device": asdict(target)}
    return json_text(about | {"checks": rows, "table": json.loads(table.to_json()) if table else None})


def summary(target: Target, checks: Sequence[Check]) -> str:
    counts = []
    for kind in dict.fromkeys(one.kind for one in checks):
        own = [one for one in checks if one.kind == kind]
        errors = [(one.outcome.error or 0.0, one.error_limit) for one in own if one.passed]
        largest = "{:.1e} ({:g})".format(*max(errors)) if errors else ""
        counts.append([kind, f"{len(errors)} of {len(own)}", largest])
    blocks: list[Block] = [
        f"{target.name}, with {target.platform} {target.driver}",
        Grid(["checked", "passed", "largest error (limit)"], "<>>", counts),
    ]
    if failed := [[one.kind, one.name, one.case, _cause(one.outcome)] for one in checks if not one.passed]:
        blocks.append(Grid(["failed", "", "on", "why"], "<<<<", failed))
    return as_text([*blocks, f"{len(checks) - len(failed):,} of {counted(len(checks), 'check')} passed."])


def _cause(outcome: Outcome) -> str:
    detail = brief(outcome.message) or (f"an error of {outcome.error:.1e}" if outcome.error else "")
    return f"{outcome.status}: {detail}" if detail else outcome.status
