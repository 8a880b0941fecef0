"""Options that choose the models, and ask for a report, sweeps and ablations."""

import functools
from pathlib import Path
from typing import Any

import click

from pipeline.cli.options.common import Command
from pipeline.evaluation.options import ReportOptions


def with_report_options(command: Command) -> Command:
    """Adds --report and --slice, and passes the command its `report_options`."""

    @click.option("--report", type=Path, metavar="FILE.html", help="Writes tables and plots, as one offline page.")
    @click.option(
        "--slice",
        "slices",
        multiple=True,
        metavar="FIELD",
        help="Adds results by this field to the report. Repeatable.",
    )
    @functools.wraps(command)
    def collect(report: Path | None, slices: tuple[str, ...], **arguments: Any) -> None:
        if slices and not report:
            raise click.UsageError("--slice adds a table to the report, so it needs --report FILE.html.")
        command(report_options=ReportOptions(report, slices), **arguments)

    return collect


def with_replay_report_options(command: Command) -> Command:
    """Adds `with_report_options`, and the flags that let one replay sweep and ablate too."""

    @with_report_options
    @click.option(
        "--sweep", "sweeps", multiple=True, metavar="NAME[=A,B]", help="Also varies this setting, as `pctr sweep` does."
    )
    @click.option("--ablate", is_flag=True, help="Also tries each group of features, as `pctr ablate` does.")
    @click.option("--ablate-field", "fields", multiple=True, metavar="FIELD", help="Also tries this field. Repeatable.")
    @click.option("--quick", is_flag=True, help="Leaves out the sweeps and ablations that a small log's report gets.")
    @functools.wraps(command)
    def collect(
        report_options: ReportOptions,
        sweeps: tuple[str, ...],
        ablate: bool,
        fields: tuple[str, ...],
        quick: bool,
        **arguments: Any,
    ) -> None:
        report_options = report_options._replace(
            sweeps=sweeps, ablate_groups=ablate, ablate_fields=fields, fill_report=not quick
        )
        command(report_options=report_options, **arguments)

    return collect


def with_method_options(command: Command) -> Command:
    """Adds --method and --tune, and passes the command `method` and `tune`."""
    method = click.option(
        "--method",
        metavar="A,B",
        help="What to run: default, pointwise, pairwise, combined, pseudo, a configured model's name, or all. "
        "[default: the configured models]",
    )
    tune = click.option(
        "--tune/--no-tune",
        default=None,
        help="Chooses the published methods' unset settings on the warm-up. Without it, each model runs as it would "
        "live. [default: on with --method]",
    )
    return method(tune(command))
