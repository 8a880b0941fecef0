"""Checks what can be checked of the manual with no broker. test_examples.py runs its commands."""

import re

import click
import pytest

from pipeline.config.loading import load_settings
from pipeline.ops.health import CHECKS
from tests.support.manual import PAGES, ROOT, Block, anchors, blocks, check_pctr_calls, headings, inline, programs_in
from tools.reference import PAGE, fresh_page


@pytest.mark.parametrize("page", PAGES)
def test_every_pctr_command_has_real_options(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "request.json").touch()
    for block in blocks(page):
        for command in block.commands():
            check_pctr_calls(command)
    for span in inline(page, "code_inline"):
        if span.content.startswith("pctr "):
            check_pctr_calls(span.content, whole=False)


@pytest.mark.parametrize("page", PAGES)
def test_every_toml_block_loads_as_settings(page, tmp_path):
    for block in blocks(page):
        if block.language == "toml":
            (tmp_path / "pctr.toml").write_text(block.text)
            load_settings(tmp_path / "pctr.toml", environment={})


@pytest.mark.parametrize("page", PAGES)
def test_every_relative_link_leads_somewhere(page):
    for link in inline(page, "link_open", "image"):
        address = link.attrs.get("href") or link.attrs["src"]
        if "://" not in address:
            file, _, anchor = address.partition("#")
            target = (ROOT / page).parent / file if file else ROOT / page
            assert target.exists(), address
            assert not anchor or anchor in anchors(target), address


def test_the_reference_is_current():
    assert PAGE.read_text() == fresh_page(), "Run `make docs`."


def test_the_runbook_has_an_entry_for_each_alert_and_each_finding_and_no_others():
    alerts = re.findall(r"- alert: (\w+)", (ROOT / "deploy/alerts.yml").read_text())
    assert alerts
    assert sorted(headings("docs/runbook.md", 3)) == sorted([*alerts, *(f"`{check}`" for check in CHECKS)])


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {link.attrs["href"] for link in inline("README.md", "link_open")} == {"README.md"}


def test_every_source_file_and_folder_that_the_guide_for_contributors_names_exists():
    spans = (span.content for span in inline("docs/contributing.md", "code_inline"))
    paths = {span for span in spans if re.fullmatch(r"\w+/[\w/.]*", span)} - {"agents/NAME.py", "events/"}
    assert [path for path in paths if not (ROOT / path).exists() and not (ROOT / "pipeline" / path).exists()] == []
    assert {f"{package.parent.name}/" for package in ROOT.glob("pipeline/*/__init__.py")} <= paths


@pytest.mark.parametrize(
    "command",
    ["pctr reply", "pctr model pin x", "A=1 pctr topics create --parts 2", "cat x | pctr run scorer", "pctr import a"],
)
def test_a_mistake_in_a_command_is_noticed(command):
    with pytest.raises(click.UsageError):
        check_pctr_calls(command)


def test_a_command_may_take_many_lines():
    commands = ["cat > x <<'END'\nit's\nEND", "echo 'a\nb' |\n  cat", "pctr run \\\n  score  # it's one"]
    assert list(Block("sh", "# A remark\n" + "\n\n".join(commands) + "\n", True).commands()) == commands
    assert list(Block("console", "".join(f"$ {each}\nit's output\n" for each in commands), True).commands()) == commands


def test_every_program_that_a_command_needs_is_found():
    assert programs_in("echo $(( 1 + $(openssl rand 1) )) | kcat -P && A=1 pctr status") == {"openssl", "kcat"}
