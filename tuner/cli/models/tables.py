"""The table that a command runs a model with."""

from collections.abc import Sequence
from contextlib import suppress

from tuner.db.devices import device_to_bundle
from tuner.db.store import Store
from tuner.device.listing import candidates
from tuner.device.opencl.platforms import devices
from tuner.errors import DeviceError, InputError
from tuner.kernels.core.limits import Limits
from tuner.kernels.core.target import Target
from tuner.table.baseline import chosen_table, table_in
from tuner.table.table import Table, untuned_table


def local_table(db: str | None, device: str | None, limits: Limits) -> Table:
    """It is for the strongest device here that has results in `db`, or else for the strongest.

    A JSON table in the place of a database also serves another device than its own, as in `Model`.
    """
    targets = [one.target for one in candidates(devices(), device)]
    if db and (table := table_in(db, limits)):
        own = [one for one in targets if one.model == table.target.model]
        return table.on(max(own or targets, key=lambda one: one.identity == table.target.identity))
    if db:
        with Store(db) as store:
            for target in targets:
                tuned = [one for one in store.targets() if one.model == target.model]
                if tuned := sorted(tuned, key=lambda one: one.identity == target.identity):
                    return Table.from_store(store, tuned[-1], limits)
    return untuned_table(targets[0], limits)


def stored_table(db: str, device: str | None, limits: Limits) -> Table:
    """`device` is part of a stored name, or else a device of this machine as `tuner run` takes it."""

    def choose(targets: Sequence[Target]) -> Target:
        try:
            return device_to_bundle(targets, device)
        except InputError:
            with suppress(InputError, DeviceError):
                for here in candidates(devices(), device) if device else ():
                    if same := [one for one in targets if one.model == here.target.model]:
                        return max(same, key=lambda one: one.identity == here.target.identity)
            raise

    return chosen_table(db, limits, choose)
