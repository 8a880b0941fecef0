"""Decides where each remaining column goes, and whether it is a number, a boolean, a list or a category."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.errors import PctrError
from pipeline.importer import numbers
from pipeline.importer.options import Options
from pipeline.importer.profile import BOOLEANS, Profile
from pipeline.importer.table import StagedTable
from pipeline.wording import quoted

IGNORED = "ignore"
_DESTINATIONS = {"user-columns": "user", "ad-columns": "ad", "context-columns": "context", "ignore": IGNORED}


@dataclass(frozen=True)
class Feature:
    name: str
    owner: str
    """Which part of the request it goes in: the user, the ad or the context."""
    kind: str
    """Its type, as the summary words it."""
    json: str
    """SQL for its value as JSON text, or null where it is absent."""
    values: str = "1"
    """SQL for how many feature values it gives, where it is present."""


def destinations(names: Sequence[str], options: Options, place: str) -> dict[str, str]:
    """Returns the owner of each column that has no role, or IGNORED."""
    chosen: dict[str, str] = {}
    for flag in _DESTINATIONS:
        for name in sorted(options.listed_columns(flag, names, place)):
            if name in chosen and flag != IGNORED:
                raise PctrError(f"{place}: column {quoted(name)} is in --{chosen[name]} and --{flag}. Choose one.")
            chosen[name] = flag
    taken = options.role_columns(names, place).values()
    return {name: _DESTINATIONS[chosen.get(name, "ad-columns")] for name in names if name not in taken}


def is_numeric(profile: Profile) -> bool:
    return 0 < profile.numeric == profile.present and not profile.codes and profile.currencies <= 1


def number_in(cell: str, profile: Profile, mark: str) -> str:
    return numbers.value(cell, mark, plain=mark == "." and profile.plain == profile.distinct)


def number_feature(table: StagedTable, name: str, owner: str, profile: Profile, mark: str) -> Feature:
    if profile.tidy_integers == profile.distinct:
        return Feature(name, owner, "number", table.cells[name])
    number = number_in(table.cells[name], profile, mark)
    if profile.infinite:
        table.refuse(f"isinf({number})", name, "is not a finite number. Empty the cell, or pass --categories.")
    return Feature(name, owner, "number, decimal comma" if mark == "," else "number", numbers.as_json(number))


def other_feature(table: StagedTable, name: str, owner: str, profile: Profile) -> Feature:
    cell = table.cells[name]
    if 0 < profile.booleans == profile.present:
        cases = " ".join(f"WHEN '{word}' THEN '{str(truth).lower()}'" for word, truth in BOOLEANS.items())
        return Feature(name, owner, "boolean", f"CASE lower({cell}) {cases} END")
    if 0 < profile.nested == profile.present:
        return _nested_feature(table, name, owner)
    if profile.numeric == profile.present and profile.codes:
        return category(table, name, owner, "category, to keep its digits exact")
    if profile.word and 2 * profile.numeric > profile.present:
        return category(table, name, owner, f"category, because {quoted(profile.word)} is no number")
    return category(table, name, owner)


def category(table: StagedTable, name: str, owner: str, kind: str = "category") -> Feature:
    return Feature(name, owner, kind, f"to_json({table.cells[name]})::VARCHAR")


def _nested_feature(table: StagedTable, name: str, owner: str) -> Feature:
    cell = table.cells[name]
    json = f"CASE WHEN NOT {numbers.missing(cell)} THEN json({cell})::VARCHAR END"
    # DuckDB allows NaN and Infinity in JSON, though the event parser does not.
    outside_strings = rf"""regexp_replace({json}, '"([^"\\]|\\.)*"', '', 'g')"""
    problem = "holds a number that is not finite. Remove it, or pass --ignore."
    table.refuse(
        rf"regexp_matches({outside_strings}, '(?i)nan|inf|\de\+?(30[89]|3[1-9]\d|[4-9]\d\d|\d{{4}})')", name, problem
    )
    leaves = f"list_filter(json_type({json}, '$..*'), lambda kind: kind NOT IN ('ARRAY', 'OBJECT', 'NULL'))"
    return Feature(name, owner, "list or object", json, f"len({leaves})")
