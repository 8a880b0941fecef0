"""Formats the result of `pctr validate` as plain text."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from pipeline.cli.output.tables import describe_counts, table
from pipeline.evaluation.validation.findings import format_duration
from pipeline.evaluation.validation.validator import QUANTILES
from pipeline.times import Duration, format_instant
from pipeline.wording import counted, printable

_WIDTH = 110
_MOST_SOURCES = 12
_RATES = {
    "impressions_matched": "Impressions matched",
    "engagements_matched": "Engagements matched",
    "ads_shown": "Requested ads shown",
    "click_rate": "Click rate",
}


def describe_validation(result: Mapping[str, Any], max_disorder: Duration) -> str:
    rates = [[_RATES[name], _percent(rate)] for name, rate in result["rates"].items()]
    periods = [[name, *map(format_instant, ends.values())] for name, ends in result["periods"].items() if ends]
    delays = [
        [name, *(format_duration(found[quantile]) for quantile in QUANTILES), found["sampled"]]
        for name, found in result["delays_ms"].items()
        if found
    ]
    problems = len(result["rejected"]) + sum(finding["is_problem"] for finding in result["findings"])
    parts = [
        describe_counts(result),
        table(rates),
        periods and table([["Period", "first", "last"], *periods]),
        delays and table([["Delay from the request", *QUANTILES, "sampled"], *delays]),
        result["disorder"] and _describe_disorder(result["disorder"], max_disorder),
        *map(_describe_rejected, result["rejected"]),
        *("\n".join(_describe_finding(finding)) for finding in result["findings"]),
        f"Found {counted(problems, 'problem')}." if problems else "Found no problems.",
    ]
    return "\n\n".join(part for part in parts if part)


def _percent(rate: float | None) -> str | None:
    """Never rounds up to 100%."""
    return None if rate is None else f"{rate if rate == 1 else min(rate, 0.9999):.2%}"


def _describe_disorder(sources: Mapping[str, Mapping[str, int]], allowed: Duration) -> str:
    worst = sorted(sources, key=lambda name: -sources[name]["beyond"])[:_MOST_SOURCES]
    rows = [
        [name, found["events"], found["beyond"], format_duration(found["p99_ms"]), format_duration(found["worst_ms"])]
        for name, found in sources.items()
        if name in worst
    ]
    text = table([["Disorder", "events", f"over {allowed}", "p99", "worst"], *rows])
    rest = len(sources) - len(rows)
    return f"{text}\n... and {rest:,} more that are no worse. --json has them all." if rest else text


def _describe_rejected(group: Mapping[str, Any]) -> str:
    lines = [f"Problem: {counted(group['events'], 'event')} rejected in {group['source']}, as {group['code']}."]
    lines += [f"  {example['place']}: {example['reason']}" for example in group["examples"]]
    if rest := group["events"] - len(group["examples"]):
        lines.append(f"  ... and {rest:,} more.")
    return "\n".join(map(printable, lines))


def _describe_finding(finding: Mapping[str, Any]) -> Iterator[str]:
    """An example is not wrapped, since the spaces in an id may be the fault."""
    yield _wrapped(f"{'Problem' if finding['is_problem'] else 'Note'}: {finding['what']}", "")
    if finding["example"]:
        yield printable(f"  For example, {finding['example']}.")
    yield _wrapped(finding["advice"], "  ")


def _wrapped(text: str, indent: str) -> str:
    return textwrap.fill(printable(text), _WIDTH, initial_indent=indent, subsequent_indent="  ", break_on_hyphens=False)
