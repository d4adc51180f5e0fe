import os
import subprocess
from pathlib import Path

import pytest

from tests.runtime.native import SANITIZED, compiled, opencl_environment, quick_cpu


@pytest.fixture(scope="session")
def harness(tmp_path_factory, own_folders):
    program = compiled(Path(__file__).with_name("harness.c"), tmp_path_factory.mktemp("c") / "a", *SANITIZED)

    def run(mode, folder, target=None, **environment):
        environment, target = os.environ | opencl_environment() | environment, target or quick_cpu().target
        command = [program, mode, target.platform, target.driver]
        done = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        assert "Sanitizer" not in done.stderr
        return [line.split("|") for line in done.stdout.splitlines()]

    return run
