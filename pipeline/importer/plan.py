"""Looks at every column and decides what it becomes."""

from dataclasses import dataclass

from pipeline.errors import PctrError
from pipeline.importer import features, numbers, roles
from pipeline.importer.decimals import decimal_mark
from pipeline.importer.features import Feature
from pipeline.importer.leaks import find_leak
from pipeline.importer.options import Options
from pipeline.importer.profile import Profile, profile, tally
from pipeline.importer.table import StagedTable
from pipeline.importer.texts import TEXT_ROLES, read_texts
from pipeline.importer.times import read_times
from pipeline.system.progress import Advance
from pipeline.wording import quoted


@dataclass(frozen=True)
class Choices:
    """The options, resolved against the header."""

    roles: dict[str, str]
    destinations: dict[str, str]
    categories: set[str]
    kept: set[str]

    @classmethod
    def resolve(cls, names: list[str], options: Options, place: str) -> Choices:
        return cls(
            options.role_columns(names, place),
            features.destinations(names, options, place),
            options.listed_columns("categories", names, place),
            options.listed_columns("keep", names, place),
        )


@dataclass(frozen=True)
class ImportPlan:
    fields: dict[str, str]
    """SQL over `cells` for each role. Request, user and click-time are present even if no column holds them."""
    features: list[Feature]
    texts: list[Feature]
    """The features that come from columns with a role, such as --text."""
    left_out: dict[str, str]
    """The reason why each column is left out, apart from the leaks."""
    leaks: dict[str, str]
    """How each leaking column gives the label away."""


def make_plan(table: StagedTable, choices: Choices, options: Options, advance: Advance) -> ImportPlan:
    """Decides what each column becomes, and calls `advance(1)` for each."""
    fields = _read_required(table, choices.roles, options)
    number_roles = {role: name for role, name in choices.roles.items() if role in roles.NUMBER_ROLES}
    profiles: dict[str, Profile] = {}
    left_out: dict[str, str] = {}
    leaks: dict[str, str] = {}
    for name in table.cells:
        destination = choices.destinations.get(name)
        if destination == features.IGNORED:
            left_out[name] = "by --ignore"
        elif destination or name in number_roles.values():
            tally(table, name, fields["click"])
            found = profile(table)
            if destination and not found.distinct:
                left_out[name] = "it is empty"
            elif destination and name not in choices.kept and (leak := find_leak(table.database, name)):
                leaks[name] = leak
            else:
                profiles[name] = found
        advance(1)

    numeric = {
        name: found
        for name, found in profiles.items()
        if name in number_roles.values() or (features.is_numeric(found) and name not in choices.categories)
    }
    for name, found in numeric.items():
        if found.currencies > 1:
            raise PctrError(
                f"{table.files[0].path}: column {quoted(name)} mixes currencies. Convert them to one, or leave it out."
            )
    marks = {name: decimal_mark(table, name, numeric, options.decimal) for name in numeric}
    for role, name in number_roles.items():
        number = features.number_in(table.cells[name], profiles[name], marks[name])
        fields[role] = roles.read_numbers(table, name, role, number)

    def feature(name: str, owner: str) -> Feature:
        if name in choices.categories:
            return features.category(table, name, owner)
        if name in numeric:
            return features.number_feature(table, name, owner, profiles[name], marks[name])
        return features.other_feature(table, name, owner, profiles[name])

    made = [feature(name, owner) for name, owner in choices.destinations.items() if name in profiles]
    texts = [read_texts(table.cells[name], role) for role, name in choices.roles.items() if role in TEXT_ROLES]
    for text in texts:
        if any((text.name, text.owner) == (each.name, each.owner) for each in made):
            raise PctrError(
                f"--{text.name} and the column {quoted(text.name)} would both be one field. Use only one of them."
            )
    return ImportPlan(fields, made, texts, left_out, leaks)


def _read_required(table: StagedTable, columns: dict[str, str], options: Options) -> dict[str, str]:
    fields = {"time": read_times(table, columns["time"], options.time_format, "true")}
    fields["click"] = roles.read_clicks(table, columns["click"])
    for role in ("ad", "request", "user", "advertiser", "arm"):
        if role in columns:
            fields[role] = roles.read_ids(table, columns[role], required=role not in ("advertiser", "arm"))
    fields.setdefault("request", "number::VARCHAR")
    fields.setdefault("user", fields["request"])
    fields["click-time"] = f"({fields['time']}) + {options.click_delay_ms:d}"
    if name := columns.get("click-time"):
        given = f"NOT {numbers.missing(table.cells[name])}"
        stated = read_times(table, name, options.time_format, f"{fields['click']} AND {given}")
        fields["click-time"] = f"CASE WHEN {given} THEN {stated} ELSE {fields['click-time']} END"
    return fields
