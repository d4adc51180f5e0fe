import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import tuner
from tests.commands import TINY
from tests.runtime.native import needed
from tuner import Table

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
FOLDERS = ("tuner", "kernels", "db", "reports")


@pytest.fixture
def source(tmp_path):
    copy = tmp_path / "source"
    for folder in FOLDERS:
        shutil.copytree(
            ROOT / folder, copy / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, copy)
    return copy


def test_a_checkout_without_links_is_refused_with_a_cure_that_works(source):
    def run(*command):
        alone = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        return subprocess.run(command, cwd=source, env=alone, capture_output=True, text=True, check=False)

    needed("git", "git")
    for step in ("init", "add .", "config core.symlinks false"):
        run("git", *step.split()).check_returncode()
    for link in FOLDERS[1:]:
        (source / "tuner" / link).unlink()
    run("git", "checkout", "--", "tuner").check_returncode()
    assert (source / "tuner" / "db").read_text() == "../db"

    builds = (f"build_{kind}('dist')" for kind in ("wheel", "sdist", "editable"))  # as installers call them
    for script in (*(f"from setuptools.build_meta import *; {build}" for build in builds), "import tuner"):
        done = run(sys.executable, "-c", script)
        assert done.returncode == 1
        assert "must be symbolic links" in done.stderr.splitlines()[-1]
    assert not list(source.glob("dist/*.*"))

    for cure in re.findall("`(git .*?)`", done.stderr.splitlines()[-1]):
        run(*cure.split()).check_returncode()
    assert run(sys.executable, "-c", "import tuner.db as db; print(db.__file__)").stdout.startswith(
        str(source)
    )


def test_the_wheel_holds_every_source_file_and_sweeps_outside_the_checkout(source, tmp_path):
    site = tmp_path / "site"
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
