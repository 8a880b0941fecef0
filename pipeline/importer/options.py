"""The options of an import, and how they select columns."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

from pipeline.errors import PctrError
from pipeline.times import SECOND_MS
from pipeline.wording import listed, quoted


@dataclass(frozen=True, kw_only=True)
class Options:
    roles: Mapping[str, str]
    """The column that plays each role. A role is named as its flag is, without the dashes: "time", "click-time"."""
    lists: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The values of each flag that takes a list of columns, such as "ignore" and "user-columns"."""
    time_format: str | None = None
    click_delay_ms: int = 30 * SECOND_MS
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    quotes: bool = True
    overwrite: bool = False

    def role_columns(self, names: Sequence[str], place: str) -> dict[str, str]:
        for role, name in self.roles.items():
            if canonical(name) not in names:
                raise _no_such_column(place, role, name, names)
        return {role: canonical(name) for role, name in self.roles.items()}

    def listed_columns(self, flag: str, names: Sequence[str], place: str) -> set[str]:
        """Returns the columns that a flag lists. Commas and * are special, unless a column has that exact name."""
        found: set[str] = set()
        for given in self.lists.get(flag, ()):
            for pattern in map(canonical, [given] if canonical(given) in names else given.split(",")):
                expression = re.escape(pattern) if pattern in names else re.escape(pattern).replace(r"\*", ".*")
                matches = {name for name in names if re.fullmatch(expression, name)}
                if not matches:
                    raise _no_such_column(place, flag, pattern, names)
                found |= matches
        return found


def canonical(name: str) -> str:
    """Normalises a column's name. The names that pandas gives to a row index become empty."""
    name = " ".join(name.lower().split())
    return "" if re.fullmatch(r"unnamed: \d+|__index_level_\d+__", name) else name


def _no_such_column(place: str, flag: str, name: str, names: Iterable[str]) -> PctrError:
    near = get_close_matches(canonical(name), names, n=1)
    advice = f"Did you mean {quoted(near[0])}?" if near else f"The columns are {listed(list(names))}."
    return PctrError(f"{place}: there is no column {quoted(name)} for --{flag}. {advice}")
