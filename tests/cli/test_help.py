"""--help and tab completion."""

import os
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from pipeline.cli.main import main
from tests.support.manual import check_pctr_calls
from tests.support.programs import require


def every_command(command=main, path=()):
    yield path
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from every_command(command.get_command(context, name), (*path, name))


@pytest.mark.parametrize("path", list(every_command()), ids=" ".join)
def test_help_ends_with_examples_that_parse(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "request.json").touch()
    shown = CliRunner().invoke(main, [*path, "--help"], terminal_width=110).stdout
    lines = shown.partition("Examples:\n")[2].replace("\\\n", "").splitlines()
    # A remark follows two spaces or more, unless an option does.
    called = [each for line in lines for each in check_pctr_calls(re.split(r"  +(?![ -])", line.strip())[0])]
    assert any(each[: len(path)] == path for each in called)


def test_help_and_completion_load_no_heavy_library():
    code = (
        "from pipeline.cli.main import main; import sys; main(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()[-1].split())
    assert "pipeline.cli.commands.replay" in loaded
    assert not loaded & {"numpy", "numba", "faust", "aiohttp", "confluent_kafka", "duckdb", "rich", "scipy"}


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("re", "replay"),
        ("model un", "unpin"),
        ("run mo", "monitor"),
        ("replay --warm", "--warmup"),
        ("replay ev", "file names"),
        ("model export ev", "file names"),
    ],
)
def test_bash_completes_commands_options_choices_and_files(typed, offered):
    script = f"""
        eval "$(_PCTR_COMPLETE=bash_source pctr)"
        compopt() {{ echo file names; }}
        COMP_WORDS=(pctr {typed}); COMP_CWORD={len(typed.split())}
        _pctr_completion pctr; echo "${{COMPREPLY[@]}}"
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    printed = subprocess.check_output([require("bash"), "-c", script], env=os.environ | {"PATH": path}, text=True)
    assert printed.strip() == offered
