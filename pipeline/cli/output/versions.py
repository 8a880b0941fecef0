"""Formats a model's versions as plain text."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from pipeline.cli.output.tables import table
from pipeline.times import MINUTE_MS, format_instant
from pipeline.wording import printable

_NEWEST_SHOWN = 5
_SAMPLE_EVERY_MS = 5 * MINUTE_MS
_TITLES = ("version", "published", "learned up to", "clicks", "NRIG", "calibration")

_Row = Mapping[str, Any]


def describe_listing(listing: _Row, *, shows_all: bool) -> str:
    versions = listing["versions"]
    shown, lines = versions if shows_all else _sample(versions), []
    if shown:
        head, *rows = table([_TITLES, *map(_cells, shown)]).splitlines()
        lines += [head, *(f"{row}  {_notes(version)}".rstrip() for row, version in zip(rows, shown, strict=True)), ""]
    if len(shown) < len(versions):
        lines.append(
            f"These are {len(shown):,} of the {len(versions):,} versions that can be pinned. Add --all for the rest."
        )
    lines.append(_summary(listing))
    if listing["waiting"]:
        lines.append(f"The {listing['waiting']} is waiting for the trainer.")
    if listing["refusal"]:
        lines.append(printable(listing["refusal"]))
    return "\n".join(lines)


def _summary(listing: _Row) -> str:
    model, newest, served = listing["model"], listing["newest"], listing["served"]
    if not newest:
        return f"No version of {model} has been published."
    if listing["pinned"]:
        return f"{model} is pinned to version {served}. Its newest is {newest}."
    if served != newest:
        return f"{model} serves {f'version {served}' if served else 'the prior'}. Its newest, {newest}, is held."
    return f"{model} serves its newest version, {newest}."


def _sample(versions: Sequence[_Row]) -> list[_Row]:
    """Returns the newest versions, one for every few minutes, and those at which something happened."""
    kept = {version["version"] for version in [*versions[:1], *versions[-_NEWEST_SHOWN:]]}
    for before, version in pairwise(versions):
        if version["origin"] or bool(before["held"]) != bool(version["held"]):
            kept |= {before["version"], version["version"]}
        elif before["published_ms"] // _SAMPLE_EVERY_MS != version["published_ms"] // _SAMPLE_EVERY_MS:
            kept.add(version["version"])
    return [version for version in versions if version["version"] in kept or version["served"]]


def _cells(version: _Row) -> list[object]:
    learned = format_instant(version["learned_ms"]) if version["learned_ms"] > 0 else "nothing"
    times = format_instant(version["published_ms"]), learned
    metrics = version["metrics"]
    return [str(version["version"]), *times, version["counts"]["positive"], metrics["nrig"], metrics["calibration"]]


def _notes(version: _Row) -> str:
    notes = [
        "pinned" if version["pinned"] else "served" if version["served"] else None,
        version["origin"],
        None if version["can_rewind"] else "too old to rewind to",
        version["held"] and f"held: {version['held']}",
    ]
    return printable("; ".join(filter(None, notes)))
