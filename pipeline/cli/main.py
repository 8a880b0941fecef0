"""The entry point: finds the subcommand, and turns errors into one line."""

import gc
import logging
import os
import sys
from importlib import import_module
from pathlib import Path

import click

from pipeline.errors import PctrError
from pipeline.system.allocator import reuse_freed_memory
from pipeline.system.processes import interrupt_on_sigterm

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
    "compile": "compile",
}
_INTERRUPTED = 130
_EXAMPLES = """\b
Examples:
  pctr demo                                        everything, on simulated traffic
  pctr simulate events && pctr replay events       how well it predicts, with no Kafka
  pctr run --help
  eval "$(_PCTR_COMPLETE=bash_source pctr)"        tab completion; also zsh_source, fish_source
"""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = import_module(f"pipeline.cli.commands.{_MODULES[cmd_name]}").command
        _complete_paths(command)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Wraps each first sentence, where click would cut it short."""
        commands = ((name, self.get_command(ctx, name)) for name in self.list_commands(ctx))
        with formatter.section("Commands"):
            formatter.write_dl([(name, command.get_short_help_str(200)) for name, command in commands if command])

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


def _complete_paths(command: click.Command) -> None:
    """A shell offers file names for click's own Path, and commands declare the standard library's."""
    for parameter in command.params:
        if getattr(parameter.type, "func", None) is Path:
            parameter.type = click.Path(readable=False, path_type=Path)
    for subcommand in getattr(command, "commands", {}).values():
        _complete_paths(subcommand)


@click.group(
    cls=_Commands, epilog=_EXAMPLES, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="pctr")
def main() -> None:
    """Predicts clicks on ads in a feed, and keeps learning while it serves. Start with `pctr demo`."""
    # Nothing here multiplies matrices, and OpenBLAS's idle threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    reuse_freed_memory()
    # Collections would otherwise walk every object that numba has made, over and over.
    gc.set_threshold(200_000, 50, 100)
    logging.basicConfig(stream=sys.stderr, format="%(message)s", level=logging.WARNING)
    logging.getLogger("pipeline").setLevel(logging.INFO)
