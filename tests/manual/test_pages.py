"""What can be checked of the manual with no broker. tests/manual/test_examples.py runs its commands."""

import click
import pytest

from pipeline.config.loading import load_settings
from tests.support.manual import PAGES, ROOT, Block, anchors, blocks, check_pctr_calls, inline, programs_in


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
