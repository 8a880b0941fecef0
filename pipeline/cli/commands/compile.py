"""`pctr compile`: compiles the kernels ahead of their first use."""

import click

from pipeline.cli.options.common import with_settings
from pipeline.config.settings import Settings

_EXAMPLES = """\b
Examples:
  pctr compile
  NUMBA_CACHE_DIR=/var/cache/pctr pctr compile      into this folder
"""


@click.command("compile", epilog=_EXAMPLES)
@with_settings
def command(settings: Settings) -> None:
    """Compiles the loops of workers and replays now, so that no first start has to.

    It takes about a minute, once for each user, kind of processor and version of pctr. It needs no Kafka.
    """
    from pipeline.cli.precompile import precompile

    precompile()
    click.echo("The kernels are compiled.")
