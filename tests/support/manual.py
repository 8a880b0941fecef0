"""Reads the manual: its blocks, the commands in them, and its links."""

import re
import shlex
import subprocess
from contextlib import suppress
from itertools import groupby, pairwise, takewhile
from pathlib import Path
from typing import NamedTuple

import click
from markdown_it import MarkdownIt

from pipeline.cli.main import main
from tests.support.programs import require

ROOT = Path(__file__).parents[2]
PAGES = [str(page.relative_to(ROOT)) for page in (*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")))]


class Block(NamedTuple):
    language: str
    text: str
    is_run: bool
    """A block is run unless `<!-- not run: why -->` comes just before it."""

    def commands(self):
        """Yields each command, which may take many lines. In a `console` block, a command follows a prompt."""
        if self.language not in ("sh", "bash", "console"):
            return
        command = ""
        for line in self.text.splitlines(keepends=True):
            if command or self.language != "console":
                command += line
            elif line.startswith("$ "):
                command = line[2:]
            if command and _is_whole(command):
                if words_of(command):
                    yield command.strip()
                command = ""
        assert not command, f"This is not valid shell: {command}"


def _is_whole(command):
    checked = subprocess.run([require("bash"), "-n"], input=command, capture_output=True, text=True)
    return not (checked.stderr or command.endswith("\\\n"))


def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse((ROOT / page).read_text())


def blocks(page):
    return [
        Block(token.info, token.content, not before.content.startswith("<!-- not run: "))
        for before, token in pairwise(_tokens(page))
        if token.type == "fence"
    ]


def inline(page, *kinds):
    return [child for token in _tokens(page) for child in token.children or () if child.type in kinds]


def headings(page, *levels):
    pairs = pairwise(_tokens(page))
    return [title.content for start, title in pairs if start.type == "heading_open" and int(start.tag[1]) in levels]


def anchors(page):
    """Returns the anchors that GitHub makes from the page's headings."""
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings(page, *range(1, 7))}


def words_of(command):
    """Splits a command into words. Operators are words of their own, and a here-document is left out."""
    command = re.sub(r"(<<.*)\n(?s:.*)", r"\1", command.replace("\\\n", " "))
    lexer = shlex.shlex(re.sub(r"\s2>", " >", command), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    return list(lexer)


def calls_in(command):
    """Yields each program of a pipeline or a list with its arguments, leaving out variables and redirections."""
    for is_operator, group in groupby(words_of(command), lambda word: word in ("|", "||", "&&", "&", ";")):
        words = list(takewhile(lambda word: word.strip("<>&") or not word, group))
        while words and re.match(r"\w+=", words[0]):
            del words[0]
        if words and not is_operator:
            yield [Path(words[0]).name, *words[1:]]


def programs_in(command):
    """Returns the programs that a command needs beside pctr and bash, including those in a `$(...)`."""
    named = {program for program, *_ in calls_in(command)} | set(re.findall(r"\$\((\w[\w-]*)", command))
    return named - {"pctr", "echo", "printf", "export"}


def check_pctr_calls(command, *, whole=True):
    """Raises what pctr would for a mistake in its arguments, without running it. Returns each call's subcommands.

    Unless `whole`, only names are checked, because prose leaves out values or writes placeholders for them.
    """
    paths = []
    for program, *arguments in calls_in(command):
        if program != "pctr":
            continue
        found, context, path = main, main.make_context("pctr", [], resilient_parsing=True), []
        while isinstance(found, click.Group) and arguments and not arguments[0].startswith("-"):
            name, found, arguments = found.resolve_command(context := click.Context(found, context), arguments)
            path.append(name)
        if whole and (path or arguments):
            with suppress(click.exceptions.Exit):
                found.make_context(" ".join(path), arguments, context).close()
        else:
            known = {flag for option in found.get_params(context) for flag in (*option.opts, *option.secondary_opts)}
            assert {word.partition("=")[0] for word in arguments if word.startswith("--")} <= known, command
        paths.append(tuple(path))
    return paths
