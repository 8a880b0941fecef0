"""A missing program skips a test, with the reason, and in CI fails it."""

import subprocess
import sys
from pathlib import Path

import pytest

NEEDY = """
import pytest
from tests.support.programs import require

@pytest.fixture(scope="module")
def certificates():
    require("openssl")

def test_in_the_body():
    require("kcat")

def test_in_a_fixture(certificates):
    pass
"""


@pytest.mark.parametrize(
    ("flags", "status", "summary"), [([], 0, "3 skipped"), (["--no-skips"], 1, "1 failed, 2 errors")]
)
def test_on_a_machine_with_no_programs(tmp_path, flags, status, summary):
    (tmp_path / "test_needy.py").write_text(NEEDY)
    (tmp_path / "test_whole_file.py").write_text("import pytest\npytest.importorskip('not_installed')")
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "tests.support.programs",
        "-rs",
        "--continue-on-collection-errors",
        *flags,
    ]
    bare = {"PATH": str(tmp_path), "PYTHONPATH": str(Path(__file__).parents[2]), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    ended = subprocess.run(command, cwd=tmp_path, env=bare, capture_output=True, text=True)
    assert (ended.returncode, summary in ended.stdout) == (status, True), ended.stdout + ended.stderr
    assert "It needs kcat on PATH." in ended.stdout
