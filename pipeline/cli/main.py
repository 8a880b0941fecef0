"""The entry point: finds the subcommand, and turns errors into one line."""

import logging
import os
import sys
from importlib import import_module
from importlib.util import find_spec

import click

from pipeline.adapters.processes import interrupt_on_sigterm
from pipeline.errors import PctrError

_MODULES = {
    "demo": "demo",
    "init": "init",
    "broker": "broker",
    "topics": "topics",
    "produce": "produce",
    "run": "run",
    "tail": "tail",
    "status": "status",
    "model": "model",
    "experiment": "experiment",
    "dead-letters": "dead_letters",
    "validate": "validate",
    "replay": "replay",
    "tune": "tune",
    "sweep": "sweep",
    "ablate": "ablate",
    "explain": "explain",
    "import": "import_table",
    "simulate": "simulate",
    "simulate-experiment": "simulate_experiment",
}
_INTERRUPTED = 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for name, module in _MODULES.items() if find_spec(f"pipeline.cli.{module}")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = import_module(f"pipeline.cli.{_MODULES[cmd_name]}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            with interrupt_on_sigterm():
                return super().invoke(ctx)
        except PctrError as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:
            raise  # click ends quietly on it, as `pctr tail | head` needs
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{place}{error.strerror or error}.") from None
        except KeyboardInterrupt:
            raise click.exceptions.Exit(_INTERRUPTED) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="pctr")
def main() -> None:
    """Predicts clicks on ads in a feed, and keeps learning while it serves. Start with `pctr demo`."""
    # Nothing here multiplies matrices, and OpenBLAS's idle threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    logging.basicConfig(stream=sys.stderr, format="%(message)s", level=logging.WARNING)
    logging.getLogger("pipeline").setLevel(logging.INFO)
