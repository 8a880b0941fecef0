"""Describes every setting, from the types and docstrings of `pipeline.config.settings`."""

import ast
import inspect
import json
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec.inspect as types

from pipeline.config.loading import variable_name
from pipeline.config.settings import DEFAULT_MODEL, Secret, Section, Settings
from pipeline.times import Duration

ANY_NAME = "NAME"
"""Stands for the user's own name for a model or an arm."""

_WIDTH = 110
_PREFACE = """\
# pctr's settings. Each is shown with its default: remove the "#" before its name to change it.
# A variable overrides this file, and --set overrides both: PCTR_JOIN_LABEL_WINDOW=1h, --set join.label_window=1h.
"""


class Setting(NamedTuple):
    name: str
    takes: str
    default: str | None
    """The default as TOML, or None if the setting is unset by default."""
    meaning: str
    is_secret: bool


class SettingsTable(NamedTuple):
    path: str
    """This is empty at the top level, and otherwise ends with a dot."""
    meaning: str
    settings: list[Setting]


def tables(section: type[Section] = Settings, path: str = "", remark: str = "") -> Iterator[SettingsTable]:
    """Yields each section's description. The top level comes first, as TOML requires."""
    info, meanings, defaults = types.type_info(section), _docstrings(section), section()
    assert isinstance(info, types.StructType)
    settings, below = [], list[SettingsTable]()
    for field in info.fields:
        meaning = meanings.get(field.name, "")
        match field.type:
            case types.StructType(cls=inner):
                below += tables(inner, f"{path}{field.name}.", meaning)  # type: ignore[arg-type]
            case types.DictType(value_type=types.StructType(cls=inner)):
                below += tables(inner, f"{path}{field.name}.{ANY_NAME}.", meaning)  # type: ignore[arg-type]
            case wanted:
                takes, default = _in_words(wanted), _as_toml(getattr(defaults, field.name))
                settings.append(Setting(field.name, takes, default, meaning, takes == "a secret"))
    yield SettingsTable(path, " ".join(f"{section.__doc__ or ''} {remark}".split()), settings)
    yield from below


def commented_config() -> str:
    """Returns the text that `pctr init` writes: a config file with every setting commented out."""
    lines = [_PREFACE]
    for path, meaning, settings in tables():
        if path:
            header = f"[{path[:-1]}]".replace(f"models.{ANY_NAME}", f"models.{DEFAULT_MODEL}")
            lines += ["", f"#{header.lower()}" if ANY_NAME in header else header, _comment(meaning), ""]
        for setting in settings:
            if setting.is_secret:
                advice = f"Keep it out of this file: set {variable_name(path + setting.name)}."
            else:
                advice = f"Takes {setting.takes}."
            lines += [_comment(f"{setting.meaning} {advice}"), f"#{setting.name} = {setting.default or ''}".strip(), ""]
    return "\n".join(lines)


def _comment(text: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False)


def _docstrings(section: type[Section]) -> dict[str, str]:
    """Python keeps no docstring of an attribute, so they are read from the source."""
    found = {}
    for owner in reversed(section.__mro__[: section.__mro__.index(Section)]):
        (definition,) = ast.parse(inspect.getsource(owner)).body
        assert isinstance(definition, ast.ClassDef)
        for pair in pairwise(definition.body):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    found[name] = " ".join(text.split())
    return found


def _as_toml(default: Any) -> str | None:
    return None if default is None else json.dumps(str(default) if isinstance(default, Duration) else default)


def _in_words(wanted: types.Type, *, many: bool = False) -> str:
    def noun(one: str) -> str:
        return f"{one.split()[1]}s" if many else one

    match wanted:
        case types.UnionType(types=choices):
            return " or ".join(_in_words(each, many=many) for each in choices if not isinstance(each, types.NoneType))
        case types.LiteralType(values=values):
            *others, last = map(json.dumps, values)
            return f"{', '.join(others)} or {last}"
        case types.CustomType(cls=kind):
            return {Duration: "a duration", Secret: "a secret"}[kind]
        case types.IntType() | types.FloatType():
            number = noun("an integer" if isinstance(wanted, types.IntType) else "a number")
            bounds = {"from": wanted.ge, "above": wanted.gt, "to" if wanted.gt is None else "and up to": wanted.le}
            return number + "".join(f" {word} {bound:,.15g}" for word, bound in bounds.items() if bound is not None)
        case types.VarTupleType(item_type=item):
            return f"{noun('a list')} of {_in_words(item, many=True)}"
        case types.DictType(value_type=value):
            return f"{noun('a table')} of {_in_words(value, many=True)}"
        case types.BoolType():
            return "booleans" if many else "true or false"
        case types.StrType():
            return "texts" if many else "text"
    raise NotImplementedError(f"No words for {wanted}")
