"""The tutorials, step by step: each saves the files that it shows, and runs its commands in a shell."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]


def follow(name, folder, short, **variables):
    """`short` takes the place of each sweep's budget. Returns what each block of commands printed."""
    (folder / "examples").symlink_to(ROOT / "examples")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"} | variables
    page, printed = (ROOT / "docs" / f"tutorial-{name}.md").read_text(), []
    for before, language, code in re.findall(r"(.*?)^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        if language == "sh":
            code = re.sub(r"(?m)^tuner sweep .*", lambda line: shortened(line[0], short), code)
            done = subprocess.run(
                ["bash", "-ec", code], cwd=folder, env=environment, capture_output=True, text=True
            )
            assert done.returncode == 0, (code, done.stdout, done.stderr)
            printed.append(done.stdout)
        elif saved := re.search(r"Save [^`]*as `(\S+)`", before):
            (folder / saved[1]).write_text(code)
    return printed


def shortened(line, short):
    """A sweep that leaves layers without a winner exits with 1."""
    return f"{re.sub(r' --time [0-9]+[sm]', '', line)} {short} --cooldown=0 || test $? = 1"


def test_make_my_model_faster(tmp_path):
    printed = "".join(follow("model", tmp_path, "--time=4s"))
    assert "f32 is accurate enough" in printed
    assert "(1, 10)" in printed
    assert (tmp_path / "bundle" / "plans.bin").exists()


def test_tune_my_own_kernel(tmp_path):
    assert re.fullmatch(r"BLOCK=\d+ GROUP_X=\d+ GROUP_Y=\d+\n", follow("kernel", tmp_path, "--trials=1")[-1])


@pytest.mark.acl
def test_tune_acl(tmp_path):
    libraries = Path(sys.prefix) / "lib"
    intel = {"OCL_ICD_FILENAMES": str(libraries / "libintelocl.so"), "LD_LIBRARY_PATH": str(libraries)}
    printed = follow("acl", tmp_path, "--trials=2", **intel)
    for lines in (printed[0], printed[-1]):
        assert [float(line.split()[1]) < 1e-5 for line in lines.splitlines()] == [True, True]
