"""`pctr sweep`: measures how much a setting matters."""

import click

from pipeline.cli.options.history import with_history_options
from pipeline.cli.options.report import with_method_options, with_report_options
from pipeline.cli.output.observer import TERMINAL
from pipeline.config.settings import Settings
from pipeline.evaluation.options import HistoryOptions, ReportOptions

_EXAMPLES = """\b
Examples:
  pctr sweep events --method combined --vary pair_weight=0,1,20
  pctr sweep events --vary join.label_window=1h,8h --report sweep.html
"""


@click.command("sweep", epilog=_EXAMPLES)
@click.option(
    "--vary",
    "--sweep",
    "sweeps",
    multiple=True,
    metavar="NAME[=A,B]",
    help="A setting and its values, such as l2=0,0.001 or join.label_window=1h,8h. Repeatable. "
    "[default: pair_weight, then pseudo_window]",
)
@with_method_options
@with_report_options
@click.option("--json", "as_json", is_flag=True, help="Prints the results as JSON.")
@with_history_options
def command(
    source: HistoryOptions,
    sweeps: tuple[str, ...],
    method: str | None,
    tune: bool | None,
    report_options: ReportOptions,
    as_json: bool,
    settings: Settings,
) -> None:
    """Replays FOLDER, or else the topics, once for each value of a setting.

    One setting varies at a time. The published methods are tuned afresh at each value, on the warm-up.
    """
    from pipeline.cli.output.studies import print_findings
    from pipeline.evaluation.run import evaluate

    studies = report_options._replace(sweeps=sweeps, usual_sweeps=not sweeps)
    evaluation = evaluate(source, settings, method, tune, TERMINAL, studies=studies, only_studies=True)
    print_findings(evaluation.findings, as_json)
