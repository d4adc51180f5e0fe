import json

from tests.compatibility.interface import interface

# No manual offered these. Table.from_standings also took objects that no public call returned.
INTERNAL = {"Table.from_standings", "Table.from_results", "Table.limited_to", "KernelMethod.register"}


def test_every_released_command_flag_and_name_takes_what_it_took(old):
    today, released = interface(), json.loads((old / "interface.json").read_text())
    for name in released.keys() - INTERNAL:
        by_position, by_name = released[name]
        assert name in today
        assert today[name][0][: len(by_position)] == by_position, name
        assert set(by_name) <= {*today[name][0], *today[name][1]}, name
        if not name.startswith("tuner"):
            added = {*today[name][0], *today[name][1]} - {*by_position, *by_name}
            assert all("=" in one or one.startswith(("*", "is ")) for one in added), f"{name} needs more now"
