"""Shows the demo's progress: as a live view in a terminal, and otherwise as a line a second."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click
import msgspec
from rich.live import Live
from rich.text import Text

from pipeline.cli.output.tables import cell, describe_counts
from pipeline.config.arms import ArmSplit
from pipeline.config.settings import DEFAULT_MODEL, Settings
from pipeline.model.metrics import Quality
from pipeline.ops.status_types import CheckpointStatus

_EXAMPLE = {
    "user_id": "u1",
    "user": {"interests": ["cycling"]},
    "ads": [{"ad_id": "bike", "topics": ["cycling"], "bid": 1}, {"ad_id": "loan", "topics": ["finance"], "bid": 1}],
}
_BARS = "▁▂▃▄▅▆▇█"
_CHART_WIDTH = 60
_FLOORS = {"nrig": 0.0, "auc": 0.5}


@contextmanager
def screen(url: str, settings: Settings) -> Iterator[Callable[[float, CheckpointStatus], None]]:
    """Yields a function to call with the seconds since the start and the pipeline's status."""
    body, kafka = json.dumps(_EXAMPLE, separators=(",", ":")), f"--bootstrap-servers {settings.bootstrap_servers}"
    baseline = f" --baseline {settings.experiment.baseline}" if settings.experiment.baseline else ""
    split = ",".join(f"{arm}={ArmSplit(settings).share_of(arm):g}" for arm in settings.arms)
    click.echo(
        f"Ready. The dashboard is at {url}/\n"
        f"Simulated users are calling the auction, in the arms {' and '.join(settings.arms)}. "
        "Each second is up to ten minutes of their time.\nIn another terminal, try:\n\n"
        f"curl -s {url}/v1/score -d '{body}'\n"
        f"curl -s {url}/v1/auction -d '{body}'\n"
        f"pctr experiment{baseline} --split {split} {kafka}\n"
        f"pctr tail instances {kafka}\n"
    )
    if not sys.stdout.isatty():
        yield lambda seconds, status: click.echo(_line(seconds, status))
        return
    history: list[Quality] = []
    with Live(auto_refresh=False) as live:
        yield lambda seconds, status: live.update(Text(_view(seconds, status, history), no_wrap=True), refresh=True)


def _line(seconds: float, status: CheckpointStatus) -> str:
    events, model = sum(counts.read for counts in status.events.values()), status.models.get(DEFAULT_MODEL)
    line = f"{seconds:4.0f} s  {events:>9,} events  {sum(status.instances.values()):>9,} instances  "
    if not model:
        return f"{line}no version yet"
    metrics = model.metrics
    return f"{line}version {model.version:<4} NRIG {cell(metrics.nrig)}  AUC {cell(metrics.auc)}"


def _view(seconds: float, status: CheckpointStatus, history: list[Quality]) -> str:
    lines = [describe_counts(msgspec.to_builtins(status), without=("late", "ahead", "rejected")), ""]
    if model := status.models.get(DEFAULT_MODEL):
        history.append(model.metrics)
        lines += [
            f"Model version {model.version}, after {seconds:.0f} s. Each ad is predicted before it is learned:",
            *(
                f"  {name.upper():<4} {cell(getattr(model.metrics, name)):>7}  {_chart(history, name)}"
                for name in _FLOORS
            ),
            f"  calibration {cell(model.metrics.calibration)}",
        ]
    else:
        lines.append("Waiting for the first model version...")
    return "\n".join([*lines, "", "Ctrl-C stops everything."])


def _chart(history: list[Quality], name: str) -> str:
    """Draws a metric over the whole run, on a scale from what guessing would score up to the best so far."""
    sample = history[:: len(history) // _CHART_WIDTH + 1]
    gains = [max(0.0, (getattr(metrics, name) or 0) - _FLOORS[name]) for metrics in sample]
    return "".join(_BARS[round(gain / (max(gains) or 1) * (len(_BARS) - 1))] for gain in gains)
