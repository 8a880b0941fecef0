"""Decides whether a column's numbers have a decimal point or a decimal comma."""

from collections.abc import Mapping

from pipeline.importer import numbers
from pipeline.importer.profile import Profile
from pipeline.importer.table import StagedTable


def decimal_mark(table: StagedTable, name: str, numeric: Mapping[str, Profile], stated: str | None) -> str:
    """Goes by the column's own values, or else by `--decimal`, or else by the other columns if they agree."""
    cell, profile = table.cells[name], numeric[name]
    if not profile.marked:
        return "."
    if max(profile.with_point, profile.with_comma) < profile.numeric:
        usual, odd = numbers.MARKS if profile.with_point >= profile.with_comma else reversed(numbers.MARKS)
        problem = f'has the decimal mark "{odd}", and others there have "{usual}". Use one, or pass --categories.'
        table.refuse(f"{numbers.fits(cell, odd)} AND NOT {numbers.fits(cell, usual)}", name, problem)
    if mark := _proven_mark(profile) or stated:
        return mark
    shown = {mark for other in numeric.values() if (mark := _proven_mark(other))}
    # With no sign of decimal commas anywhere in the table, 1.234 has a decimal point.
    if "," not in shown and profile.pointed == profile.marked and all(file.delimiter != ";" for file in table.files):
        return "."
    if len(shown) != 1:
        problem = "could have decimals or grouped thousands. Name the decimal mark: --decimal . or --decimal ,"
        table.refuse(f"regexp_matches({cell}, '[.,]')", name, problem)
    return shown.pop()


def _proven_mark(profile: Profile) -> str | None:
    """Returns the decimal mark that the column's own values prove, if they prove one."""
    if profile.with_point == profile.with_comma:
        return None
    return "." if profile.with_point > profile.with_comma else ","
