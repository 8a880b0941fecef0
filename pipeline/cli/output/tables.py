"""Formats tables, counts and metrics as plain text."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pipeline.times import format_instant
from pipeline.wording import printable

if TYPE_CHECKING:
    from pipeline.training.versions import Manifest


def metric_titles() -> dict[str, str]:
    """This is a function so that `pctr --help` need not import numpy."""
    from pipeline.model.metrics import METRIC_TITLES

    return METRIC_TITLES


def cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:z.4f}"
    return "n/a" if value is None else f"{value:,}" if isinstance(value, int) else printable(str(value))


def table(rows: Sequence[Sequence[object]]) -> str:
    cells = [[cell(value) for value in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths, strict=True)]) for row in cells)


def describe_counts(summary: Mapping[str, Any], *, without: Sequence[str] = ()) -> str:
    """Formats the keys of `counts.summarise`, which a replay's JSON and the status share, without those columns."""
    events = summary["events"]
    columns = [name for name in events["requests"] if name not in without]
    lines = [table([["", *columns], *([stream, *map(counts.get, columns)] for stream, counts in events.items())])]
    if summary["ignored_kinds"]:
        lines.append(f"Ignored kinds: {listed_counts(summary['ignored_kinds'])}")
    if summary["unclaimed_types"]:
        lines.append(f"Types that no stream claims: {listed_counts(summary['unclaimed_types'])}")
    return "\n".join([*lines, "", f"Instances: {listed_counts(summary['instances'])}"])


def listed_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {printable(name)}" for name, count in counts.items())


def describe_version(manifest: Manifest) -> str:
    metrics = "  ".join(f"{title} {cell(getattr(manifest.metrics, name))}" for name, title in metric_titles().items())
    return (
        f"{printable(manifest.model)} v{manifest.version}  {format_instant(manifest.event_time)}  "
        f"{manifest.counts['negative']:,} shown  {manifest.counts['positive']:,} clicked  {metrics}  "
        f"checksum {manifest.checksum}"
    )
