"""`pctr import` turns a table of impressions into an event folder."""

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
    "time": "Holds the time at which the ad was shown.",
    "ad": "Holds the ad's id.",
    "click": "Says whether the ad was clicked, as 0/1, true/false or yes/no.",
    "user": "Holds the user's id. [default: each request is a user]",
    "request": "Holds the request's id. [default: each row is a request]",
    "position": "Holds the ad's position in the feed.",
    "advertiser": "Holds the advertiser's id.",
    "click-time": "Holds the time of the click. [default: --click-delay after --time]",
    "pctr": "Holds the prediction that was served. It is not a feature.",
    "price": "Holds the price per click. It is not a feature.",
    "bid": "Holds the bid per click. It is not a feature.",
    "arm": "Holds the arm of the A/B test. It is not a feature.",
    "text": "Holds the ad's text.",
    "topics": "Holds the ad's topics, as a JSON list or separated by , ; or |.",
    "keywords": "Holds the ad's keywords, in the same form as --topics.",
    "interests": "Holds the user's interests, in the same form as --topics.",
    "posts": "Holds the posts around the ad, as a text or a JSON list of texts.",
}
_LISTS = {
    "user-columns": "Makes these columns features of the user.",
    "context-columns": "Makes these columns features of the context.",
    "ad-columns": "Makes these columns features of the ad. [default: all the rest]",
    "ignore": "Leaves these columns out.",
    "categories": "Keeps these columns as text, even if they look like numbers.",
    "keep": "Keeps these columns even if they seem to leak the label.",
}
_DELAY_HELP = "Puts a click with no time of its own this long after its row. [default: 30s]"
_ENCODING_HELP = "Reads CSV and TSV files in this encoding. [default: utf-8]"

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
@click.option("--output", type=Path, metavar="FOLDER", required=True, help="Writes the events to this folder.")
@_column_flags
@click.option("--time-format", metavar="FORMAT", help="Reads times as '%d/%m/%Y %H:%M' or the like, epoch or excel.")
@click.option("--click-delay", type=Duration.parse, default="30s", metavar="DURATION", help=_DELAY_HELP)
@click.option("--decimal", type=click.Choice([".", ","]), help="Sets the decimal mark, where the table is ambiguous.")
@click.option("--encoding", type=_encoding, default="utf-8", metavar="NAME", help=_ENCODING_HELP)
@click.option("--no-quotes", is_flag=True, help='Reads " as plain text, as some TSV files need.')
@click.option("--overwrite", is_flag=True, help="Replaces event files that are in the folder already.")
@with_settings
def command(settings: Settings, files: tuple[str, ...], output: Path, **flags: Any) -> None:
    """Turns a table with one row per impression into an event folder.

    FILE is CSV or TSV (also .gz or .zst) or Parquet, or a pattern that matches several. COL is a column's name, in any
    letter case. COLS is a list of names with commas, in which * stands for any text. Other columns become features.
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
