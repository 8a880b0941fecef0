"""Counts and metrics as plain text."""

from collections.abc import Mapping, Sequence
from typing import Any

from pipeline.times import format_instant
from pipeline.wording import printable


def metric_titles() -> dict[str, str]:
    """A function, so that `pctr --help` need not import numpy."""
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


def describe_counts(summary: Mapping[str, Any]) -> str:
    events = summary["events"]
    lines = [table([["", *events["requests"]], *([stream, *counts.values()] for stream, counts in events.items())])]
    if summary["ignored_kinds"]:
        lines.append(f"Ignored kinds: {listed(summary['ignored_kinds'])}")
    if summary["unclaimed_types"]:
        lines.append(f"Types that no stream claims: {listed(summary['unclaimed_types'])}")
    return "\n".join([*lines, "", f"Instances: {listed(summary['instances'])}"])


def listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {printable(name)}" for name, count in counts.items())


def describe_metrics(metrics: Mapping[str, Any]) -> str:
    """A version from an earlier release may lack some."""
    return "  ".join(f"{title} {cell(metrics.get(name))}" for name, title in metric_titles().items())


def describe_version(manifest: Mapping[str, Any]) -> str:
    counts = manifest["counts"]
    return (
        f"{printable(manifest['model'])} v{manifest['version']}  {format_instant(manifest['event_time'])}  "
        f"{counts['negative']:,} shown  {counts['positive']:,} clicked  {describe_metrics(manifest['metrics'])}  "
        f"checksum {manifest['checksum']}"
    )
