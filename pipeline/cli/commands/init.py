"""`pctr init`: writes a commented config."""

from pathlib import Path

import click

from pipeline.config.loading import DEFAULT_FILE
from pipeline.errors import PctrError

_EXAMPLES = """\b
Examples:
  pctr init                          writes pctr.toml, which commands in this folder then read
  pctr init --config staging.toml
  pctr init --config - | less        only prints it
"""


@click.command("init", epilog=_EXAMPLES)
@click.option(
    "--config", "file", type=Path, default=DEFAULT_FILE, show_default=True, metavar="FILE", help="Where to write it."
)
@click.option("--overwrite", is_flag=True, help="Replaces the file if it exists.")
def command(file: Path, overwrite: bool) -> None:
    """Writes a config that lists every setting, with its default and meaning."""
    from pipeline.config.reference import commented_config
    from pipeline.storage.atomic_file import replacing

    text = commented_config()
    if str(file) == "-":
        click.echo(text, nl=False)
        return
    if file.is_file() and not overwrite:
        raise PctrError(f"{file} exists already. Name another file with --config, or replace it with --overwrite.")
    with replacing(file) as out:
        out.write(text.encode())
    click.echo(f"Wrote {file}. It changes nothing until you edit it.")
