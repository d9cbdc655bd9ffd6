"""Help, the reference page, completion, logs, and being stopped."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import click
import pytest

import fraudbatch
from fraudbatch.cli import main, reference

COMMAND = [sys.executable, "-m", "fraudbatch"]
LEAVES = list(reference.leaves(click.Context(main, info_name="fraudbatch")))
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and terminals")


@pytest.mark.parametrize("context", LEAVES, ids=lambda context: context.command_path)
def test_each_commands_help_has_an_example_that_parses(cli, context):
    words = context.command_path.split()
    example = shlex.split(cli(*words[1:], "--help").out.split("Example:\n")[1].splitlines()[0])
    assert example[: len(words)] == words
    context.command.make_context(words[-1], example[len(words) :])


def test_the_reference_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "reference.md"
    assert page.read_text("utf-8") == reference.page(), "Run 'make reference'."


def test_help_imports_no_data_library(process):
    ran = process("score", "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "click" in ran.err and "polars" not in ran.err and "numpy" not in ran.err


def test_version_and_completion(cli, process):
    assert cli("--version").out == f"fraudbatch {fraudbatch.__version__}\n"
    asking = {"_FRAUDBATCH_COMPLETE": "bash_complete", "COMP_WORDS": "fraudbatch score --no-"}
    assert process(env=os.environ | asking | {"COMP_CWORD": "2"}).out == "plain,--no-keep\n"


def test_logs_are_json_lines_off_a_terminal(cli, trained):
    (event,) = map(json.loads, cli("score", "train.csv", "--no-keep").err.splitlines())
    assert event.items() >= {"event": "scored", "model": "v1", "scored": 8000}.items()


@posix
def test_logs_are_readable_on_a_terminal(trained):
    screen, terminal = os.openpty()
    subprocess.run([*COMMAND, "score", "train.csv"], stderr=terminal, check=True, timeout=120)
    shown = click.unstyle(os.read(screen, 65_536).decode())
    os.close(screen), os.close(terminal)
    assert "scored=8000" in shown and "{" not in shown


@posix
@pytest.mark.parametrize("stop", ["interrupt", "close the pipe"])
def test_being_stopped_leaves_no_traceback_and_stores_nothing(trained, stop):
    before = sorted((trained / "batches").iterdir())
    command = [*COMMAND, "score", "train.csv", "--all", "--output", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as running:
        running.stdout.readline()  # It now waits for the pipe, which holds a part of the rows.
        if stop == "interrupt":
            running.send_signal(signal.SIGINT)
            errors = running.communicate(timeout=60)[1]
        else:
            running.stdout.close()
            errors = running.stderr.read()
    if stop == "interrupt":
        assert (running.returncode, errors.startswith(b"Stopped.")) == (130, True), errors
    else:
        assert (running.returncode, errors) == (1, b"")
    assert sorted((trained / "batches").iterdir()) == before
