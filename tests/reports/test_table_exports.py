"""`tuner export` from a JSON table, in the place of its database."""

import json
from pathlib import Path

import pytest

from tests.db.synthetic import fill
from tuner import Table

pytestmark = pytest.mark.slow


def test_an_imported_table_gives_the_same_code_as_its_database(tuner):
    rows = (
        "device,method,time_us,height,width,in_channels,out_channels,kernel,network",
        "B,mine,5,8,8,4,4,3,a",
    )
    Path("times.csv").write_text("\n".join(rows))
    tuner("import", "times.csv")
    tuner("export", "-o", "table.json")
    for flag in ("--format=python", "--format=c"):
        assert tuner("export", "--db=table.json", flag).out == tuner("export", flag).out


def test_a_table_gives_the_same_exports_as_its_database(store, path, tuner):
    fill(store, 13)
    tuner("export", "--fast-math", "-o", "table.json")
    assert Table.load("table.json").rule
    for format_ in ("json", "python", "c"):
        expected = tuner("export", "--fast-math", "--format", format_).out
        assert tuner("export", "--db=table.json", "--format", format_).out == expected
    tuner("export", "--db=table.json", "--method=gemm", "-o", "gemm.json")
    assert {one.method for found in Table.load("gemm.json").measured.values() for one in found} == {"gemm"}
    for source, folder in ((path, "a"), ("table.json", "b")):
        tuner("export", "--fast-math", "--format=bundle", "--db", source, "-o", folder)
    a, b = (json.loads(Path(folder, "manifest.json").read_text()) for folder in "ab")
    assert sorted(str(one | {"names": []}) for one in a["layers"]) == sorted(map(str, b["layers"]))

    refusals = {
        "--max-error=1e-9": "its own limits",
        "--format=optuna": "made from trials",
        "--format=mlgo": "made from trials",
        "--device=other": "no device matches",
        "-otable.json": "would overwrite",
    }
    for flag, cause in refusals.items():
        assert cause in tuner("export", "--db=table.json", flag, code=2).err
    assert (
        "without direct" in tuner("export", "--db=gemm.json", "--method=gemm", "--method=direct", code=2).err
    )
