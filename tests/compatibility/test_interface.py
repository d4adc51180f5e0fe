import json

from tests.compatibility.interface import interface


def test_every_released_command_flag_and_name_takes_what_it_took(old):
    today, released = interface(), json.loads((old / "interface.json").read_text())
    del released["Table.from_standings"]  # it was in no manual, and took objects that no public call returned
    for name, (by_position, by_name) in released.items():
        assert name in today
        assert today[name][0][: len(by_position)] == by_position, name
        assert set(by_name) <= {*today[name][0], *today[name][1]}, name
        if not name.startswith("tuner"):
            added = {*today[name][0], *today[name][1]} - {*by_position, *by_name}
            assert all("=" in one or one.startswith(("*", "is ")) for one in added), f"{name} needs more now"
