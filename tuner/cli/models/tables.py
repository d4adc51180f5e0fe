"""The table that a command runs a model with."""

from tuner.db.devices import device_to_bundle
from tuner.db.store import Store
from tuner.device.listing import candidates
from tuner.device.opencl.platforms import devices
from tuner.kernels.core.limits import Limits
from tuner.table.table import Table, untuned_table


def local_table(db: str | None, device: str | None, limits: Limits) -> Table:
    """It is for the strongest device here that has results in the database, or else the strongest."""
    targets = [one.target for one in candidates(devices(), device)]
    if db:
        with Store(db) as store:
            for target in targets:
                tuned = [one for one in store.targets() if one.model == target.model]
                if tuned := sorted(tuned, key=lambda one: one.identity == target.identity):
                    return Table.from_store(store, tuned[-1], limits)
    return untuned_table(targets[0], limits)


def stored_table(db: str, device: str | None, limits: Limits) -> Table:
    with Store(db) as store:
        return Table.from_store(store, device_to_bundle(store.targets(), device), limits)
