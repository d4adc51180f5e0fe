"""What Typer and Rich make of our text. Both have changed it between releases."""

import os
import tomllib
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from tests.commands import tuner
from tuner.cli import app
from tuner.reports.text import blocks


@pytest.mark.parametrize("name", get_command(app).commands)
def test_each_command_has_help(name):
    done = CliRunner().invoke(app, [name, "--help"], catch_exceptions=False)
    assert (done.exit_code, "Usage:" in done.output, "Options:" in done.output) == (0, True, True)


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        (["--help"], 0, "Commands:"),
        (["sweep", "--trials=many"], 2, "Invalid value for '--trials'"),
        (["import"], 2, "Missing argument"),
    ],
)
def test_help_and_mistakes_need_no_traceback(args, status, words):
    done = tuner(*args)
    assert (done.returncode, words in done.stdout + done.stderr) == (status, True)


def test_wrapped_text_keeps_its_order():
    assert blocks.as_text(["one two three"], 7).splitlines() == ["one two", "three"]
    assert blocks.as_text(["一二三四五"], 7).splitlines() == ["一二三", "四五"]


def test_the_version_is_the_packages():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    done = tuner("--version")
    assert (done.returncode, done.stdout) == (0, f"tuner {project['version']}\n")


@pytest.mark.parametrize(("typed", "offered"), [("tuner rep", "report"), ("tuner report --to", "--top")])
def test_a_shell_can_complete_commands_and_flags(typed, offered):
    asking = {"_TUNER_COMPLETE": "complete_bash", "COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" "))}
    assert tuner(env=os.environ | asking).stdout.split() == [offered]
