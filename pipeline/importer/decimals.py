"""Settles whether a column's numbers have a decimal point or a decimal comma."""

from collections.abc import Mapping

from pipeline.importer import numbers
from pipeline.importer.profile import Profile
from pipeline.importer.table import StagedTable


def decimal_mark(table: StagedTable, name: str, numeric: Mapping[str, Profile], stated: str | None) -> str:
    """The column's own values decide; failing them, the user; failing that, the other columns if they agree."""
    cell, profile = table.cells[name], numeric[name]
    if not profile.marked:
        return "."
    if max(profile.with_point, profile.with_comma) < profile.numeric:
        usual, odd = numbers.MARKS if profile.with_point >= profile.with_comma else reversed(numbers.MARKS)
        problem = f'has the decimal mark "{odd}", and others there have "{usual}". Use one, or pass --categories.'
        table.refuse(f"{numbers.fits(cell, odd)} AND NOT {numbers.fits(cell, usual)}", name, problem)
    if mark := _shown_by(profile) or stated:
        return mark
    shown = {mark for other in numeric.values() if (mark := _shown_by(other))}
    # Where a decimal comma is not the custom, 1.234 is what it seems.
    if "," not in shown and profile.pointed == profile.marked and all(file.delimiter != ";" for file in table.files):
        return "."
    if len(shown) != 1:
        problem = "could have decimals or grouped thousands. Name the decimal mark: --decimal . or --decimal ,"
        table.refuse(f"regexp_matches({cell}, '[.,]')", name, problem)
    return shown.pop()


def _shown_by(profile: Profile) -> str | None:
    if profile.with_point == profile.with_comma:
        return None
    return "." if profile.with_point > profile.with_comma else ","
