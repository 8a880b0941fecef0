"""pctr import: a table of impressions becomes an event folder."""

import codecs
from pathlib import Path
from typing import Any

import click

from pipeline.cli.options.common import Command, with_settings
from pipeline.cli.output.progress import progress
from pipeline.config.settings import Settings
from pipeline.times import Duration

_REQUIRED = ("time", "ad", "click")
_ROLES = {
    "time": "When the ad was shown.",
    "ad": "The ad's id.",
    "click": "Whether it was clicked: 0/1, true/false or yes/no.",
    "user": "The user's id. [default: each request is a user]",
    "request": "The request's id. [default: each row is a request]",
    "position": "Where the ad sat in the feed.",
    "advertiser": "The advertiser's id.",
    "click-time": "When the click came. [default: after --click-delay]",
    "pctr": "The prediction that was served. Not a feature.",
    "price": "The price per click. Not a feature.",
    "bid": "The bid per click. Not a feature.",
    "arm": "The A/B arm. Not a feature.",
    "text": "The ad's words.",
    "topics": "The ad's topics: a JSON list, or labels with , ; or | between them.",
    "keywords": "The ad's keywords, likewise.",
    "interests": "The user's interests, likewise.",
    "posts": "The posts around the ad: a text, or a JSON list of them.",
}
_LISTS = {
    "user-columns": "Features of the user.",
    "context-columns": "Features of the context.",
    "ad-columns": "Features of the ad. [default: all the rest]",
    "ignore": "Columns to leave out.",
    "categories": "Columns to keep as text, whatever they look like.",
    "keep": "Columns to keep though they seem to give the label away.",
}

_EXAMPLES = """\b
Examples:
  pctr import log.csv --output events --time shown_at --ad ad_id --click clicked
  pctr import 'logs/*.parquet' --output events --time ts --ad item --click y --user uid --user-columns 'geo_*'
  pctr import train.gz --output avazu --time hour --time-format '%y%m%d%H' --ad C14 --click click --ignore id
"""


def _column_flags(command: Command) -> Command:
    for flag, meaning in reversed(_LISTS.items()):
        command = click.option(f"--{flag}", metavar="COLS", multiple=True, help=meaning)(command)
    for flag, meaning in reversed(_ROLES.items()):
        command = click.option(f"--{flag}", metavar="COL", required=flag in _REQUIRED, help=meaning)(command)
    return command


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f'"{name}" is not an encoding. Try utf-8, utf-16 or cp1252.') from None
    return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name


@click.command("import", epilog=_EXAMPLES, short_help="Turns a CSV, TSV or Parquet table into an event folder.")
@click.argument("files", metavar="FILE...", type=click.Path(), nargs=-1, required=True)
@click.option("--output", type=Path, metavar="FOLDER", required=True, help="The event folder to write.")
@_column_flags
@click.option("--time-format", metavar="FORMAT", help="Such as '%d/%m/%Y %H:%M', or epoch, or excel.")
@click.option("--click-delay", type=Duration.parse, default="30s", metavar="DURATION", help="[default: 30s]")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, where the table leaves it open.")
@click.option("--encoding", type=_encoding, default="utf-8", metavar="NAME", help="Of text files. [default: utf-8]")
@click.option("--no-quotes", is_flag=True, help='Takes " as plain text, as some TSV files need.')
@click.option("--overwrite", is_flag=True, help="Replaces event files that are in the folder already.")
@with_settings
def command(settings: Settings, files: tuple[str, ...], output: Path, **flags: Any) -> None:
    """Turns a table with one row per impression into an event folder.

    FILE is CSV or TSV (also .gz or .zst) or Parquet, or a pattern that matches several. Columns that have no
    role become features. Names match in any letter case. COLS is a list with commas, in which * stands for any text.
    """
    from pipeline.importer.convert import convert
    from pipeline.importer.options import Options

    flags = {name.replace("_", "-"): value for name, value in flags.items()}
    options = Options(
        roles={role: flags[role] for role in _ROLES if flags[role] is not None},
        lists={flag: flags[flag] for flag in _LISTS},
        time_format=flags["time-format"],
        click_delay_ms=flags["click-delay"],
        decimal=flags["decimal"],
        encoding=flags["encoding"],
        quotes=not flags["no-quotes"],
        overwrite=flags["overwrite"],
    )
    for line in convert(files, output, options, settings.join.label_window, progress):
        click.echo(line)
