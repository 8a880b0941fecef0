"""`pctr init`, and the descriptions of the settings that it writes."""

import re

import pytest
from click.testing import CliRunner

from pipeline.cli.main import main
from pipeline.config.loading import load_settings, setting_types
from pipeline.config.reference import ANY_NAME, tables
from pipeline.config.settings import Arm, Settings


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "pctr.toml"


def init(*flags):
    return CliRunner().invoke(main, ["init", *flags])


def test_the_file_changes_nothing_and_shows_the_true_defaults(file):
    assert init().exit_code == 0
    assert load_settings() == Settings()
    file.write_text(re.sub(r"^#(\w+ = .+|\[.+)", r"\1", file.read_text(), flags=re.MULTILINE))
    assert 'label_window = "8h"' in file.read_text().splitlines()
    assert load_settings(flags={"arms.name.bins": "0"}) == Settings(arms={"name": Arm(bins="0")})


def test_a_file_is_replaced_only_when_asked_even_if_it_is_broken(file):
    file.write_text("mine")
    refused = init()
    assert (refused.exit_code, "--overwrite" in refused.stderr, file.read_text()) == (1, True, "mine")
    assert init("--overwrite").exit_code == 0
    assert file.read_text() == init("--config", "-").stdout
    assert list(file.parent.iterdir()) == [file]


def test_every_setting_and_section_is_described():
    meanings = {path + setting.name: setting.meaning for path, _, settings in tables() for setting in settings}
    assert meanings.keys() == setting_types([ANY_NAME], [ANY_NAME]).keys()
    meanings |= {path: meaning for path, meaning, _ in tables() if path}
    assert [name for name, meaning in meanings.items() if not meaning] == [], "Give these a docstring in settings.py."
