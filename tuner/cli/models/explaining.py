"""The steps of the models that `tuner explain` and `tuner source` are given."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from tuner.cli.models.tables import local_table, stored_table
from tuner.cli.models.variants import is_model, variants_of
from tuner.compiler.choosing import for_models
from tuner.compiler.explanation import explained_steps
from tuner.compiler.lowering import lowered
from tuner.compiler.passes import final_steps
from tuner.errors import DeviceError, InputError
from tuner.kernels.core.layer import DTYPES, FLOAT_DTYPES, one_of
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.problem import Problem
from tuner.paths import file_label, without_folders
from tuner.table.choice import Choice
from tuner.table.table import Table


def explained_models(
    sources: Sequence[str],
    dtypes: Sequence[str],
    inputs: Sequence[str],
    db: str | None,
    device: str | None,
    limits: Limits,
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each with its source, and passes over other sources and 8-bit types.

    A model without steps has a `refusal`.
    """
    floats = [dtype for dtype in dtypes if one_of("type", dtype, DTYPES) in FLOAT_DTYPES]
    for source in filter(is_model, sources if floats or not dtypes else ()):
        table = for_models(_table(db, device, limits))
        head: dict[str, Any] = {
            "name": file_label(source),
            "device": table.target.name,
            "refusal": None,
            "elsewhere": [],
        }
        try:
            for variant in variants_of(source, floats, inputs, shared_inputs=True):
                steps = [one._asdict() for one in explained_steps(variant.graph, table)]
                elsewhere = [{"name": one.part.name, "reason": one.reason} for one in variant.elsewhere]
                name = without_folders(variant.name)
                yield source, head | {"name": name, "steps": steps, "elsewhere": elsewhere}
        except InputError as error:
            yield source, head | {"refusal": str(error).removeprefix(f"{source}: "), "steps": []}


def tuned_steps(
    sources: Sequence[str], dtypes: Sequence[str], inputs: Sequence[str], table: Table
) -> dict[Problem, Choice]:
    """Returns the distinct steps as they run, or nothing unless every source is a model with tuned steps."""
    if not table.steps:
        return {}
    try:
        variants = [
            one for source in sources for one in variants_of(source, dtypes, inputs, shared_inputs=True)
        ]
    except InputError:  # the same sources are also read as layers, which says what is wrong with them
        return {}
    table = for_models(table)
    models = [lowered(final_steps(one.graph, table.target), table) for one in variants]
    if not all(any(step.problem in table.steps for step in steps) for steps in models):
        return {}
    return {step.problem: step.choice for steps in models for step in steps}


def _table(db: str | None, device: str | None, limits: Limits) -> Table:
    """It is for the database's one device, else for that of `tuner run`, else for a generic GPU."""
    with suppress(InputError):
        if db:
            return stored_table(db, device, limits)
    with suppress(InputError, DeviceError):
        return local_table(db, device, limits)
    return Table(limits=limits)
