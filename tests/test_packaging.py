import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import tuner
from tests.commands import TINY
from tuner import Table

ROOT = Path(__file__).parents[1]
FOLDERS = ("tuner", "kernels", "db", "reports")


def test_the_wheel_holds_every_source_file_and_sweeps_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in FOLDERS:
        shutil.copytree(
            ROOT / folder, source / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    files = [
        Path(top, name) for top, _, names in os.walk(source / "tuner", followlinks=True) for name in names
    ]
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info" not in name}
        wheel.extractall(site)
    assert packed == {str(path.relative_to(source)) for path in files}

    script = "import tuner.cli as cli, sys; assert cli.__file__.startswith(sys.argv.pop(1)); cli.main()"
    sweep = [
        sys.executable,
        "-c",
        script,
        site,
        "sweep",
        TINY,
        "--trials=1",
        "--method=direct",
        "--device=cpu",
    ]
    subprocess.run(sweep, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, check=True)
    assert len(Table.from_db(tmp_path / "tuner.db").measured) == 1


def test_a_lookup_and_the_help_load_nothing_heavy(tmp_path):
    (tmp_path / "table.json").write_text(Table().to_json())
    script = (
        "import sys, tuner.cli; from tuner import Layer, Table\n"
        "print(Table.load('table.json').lookup(Layer(56, 56, 64, 64, (3, 3))).source, *sys.modules)"
    )
    words = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    assert words[0] == "default"
    assert not {"pyopencl", "numpy", "optuna", "sqlalchemy", "pandas"} & set(words)


def test_every_public_name_loads_and_is_in_the_manual():
    manual = (ROOT / "docs" / "formats.md").read_text()
    for name in tuner.__all__:
        assert getattr(tuner, name).__name__ == name
        assert f"`{name}`" in manual
