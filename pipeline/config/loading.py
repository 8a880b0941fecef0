"""Reads settings from a TOML file, `PCTR_` variables and flags, each overriding the one before."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_origin

import msgspec

from pipeline.config.arms import ArmSplit
from pipeline.config.settings import DEFAULT_MODEL, MODEL_NAME_PATTERN, Arm, Model, Secret, Section, Settings
from pipeline.errors import PctrError
from pipeline.times import Duration

DEFAULT_FILE = Path("pctr.toml")
FILE_VARIABLE = "PCTR_CONFIG"
# Kubernetes sets these in every pod, for a service whose name starts with "pctr".
_SERVICE_LINK = re.compile(r"PCTR_(\w+_)?(SERVICE_(HOST|PORT)\w*=.*|PORT_\d+_\w+=.*|PORT=tcp://.*)")


class _NamedSections(NamedTuple):
    """A group of sections that the user names, as in `[models.NAME]`."""

    section: type[Section]
    noun: str
    introduced_by: tuple[str, ...]
    """A variable for one of these settings can introduce a new name. Any other is more likely a typing mistake."""


_NAMED = {
    "models": _NamedSections(Model, "a model", ("method",)),
    "arms": _NamedSections(Arm, "an arm", Arm.__struct_fields__),
}


def setting_types(models: Iterable[str] = (DEFAULT_MODEL,), arms: Iterable[str] = ()) -> dict[str, Any]:
    """Returns each setting's dotted name and type, given the names of the models and the arms."""
    types = {name: wanted for name, wanted in _section_types(Settings, "") if name not in _NAMED}
    for group, names in ("models", models), ("arms", arms):
        for name in names:
            types.update(_section_types(_NAMED[group].section, f"{group}.{name}."))
    return types


def _section_types(section: type[Section], path: str) -> Iterator[tuple[str, Any]]:
    for field in msgspec.structs.fields(section):
        if isinstance(field.type, type) and issubclass(field.type, Section):
            yield from _section_types(field.type, f"{path}{field.name}.")
        else:
            yield path + field.name, field.type


def variable_name(setting: str) -> str:
    return "PCTR_" + re.sub("[.-]", "_", setting.upper())


def load_settings(
    file: Path | None = None, flags: Mapping[str, Any] | None = None, environment: Mapping[str, str] = os.environ
) -> Settings:
    """Reads and checks the settings. `flags` maps dotted names to values, which may be text as it was typed."""
    file = file or (Path(environment[FILE_VARIABLE]) if environment.get(FILE_VARIABLE) else None)
    if file is None and DEFAULT_FILE.exists():
        file = DEFAULT_FILE
    document, flags = _document(file) if file else {}, flags or {}
    names = {group: _names_in(group, file, document, flags, environment) for group in _NAMED}
    types = setting_types(**names)
    given = [
        *((str(file), name, value) for name, value in _flattened(document, types)),
        *_from_environment(environment, types),
        *(("the command line", name, value) for name, value in flags.items()),
    ]
    tree: dict[str, Any] = {group: {name: {} for name in names[group]} for group in _NAMED}
    for place, name, value in given:
        *sections, leaf = name.split(".")
        branch = tree
        checked = _checked(place, name, value, types)
        for section in sections:
            branch = branch.setdefault(section, {})
        branch[leaf] = checked
    settings = restore_settings(tree)
    ArmSplit(settings)
    return settings


def parse_setting(place: str, name: str, text: str, models: Iterable[str]) -> Any:
    """Parses one setting's value as `--set` would. Any error message starts with `place`."""
    return _checked(place, name, text, setting_types(models))


def dump_settings(settings: Settings) -> Any:
    """Returns the settings as plain values, secrets included, to hand to a child process through a pipe."""
    return msgspec.to_builtins(settings, enc_hook=str)


def restore_settings(plain: Any) -> Settings:
    return msgspec.convert(plain, Settings, dec_hook=_decode)


def _document(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise PctrError(f"{file}: {error.strerror}.") from None
    except ValueError as error:
        raise PctrError(f"{file}: not valid TOML in UTF-8: {error}.") from None


def _names_in(
    group: str, file: Path | None, document: Mapping[str, Any], flags: Iterable[str], variables: Iterable[str]
) -> list[str]:
    """Finds the names of the models or the arms that the file, the flags and the variables mention."""
    tables = document[group] if isinstance(document.get(group), dict) else {}
    places = {name: str(file) for name, table in tables.items() if isinstance(table, dict)}
    places |= {
        flag.split(".")[1]: "the command line" for flag in flags if re.fullmatch(rf"{group}(\.[^.]*){{2}}", flag)
    }
    for name, place in places.items():
        if not re.match(MODEL_NAME_PATTERN, name):
            raise PctrError(
                f'{place}: "{name}" cannot name {_NAMED[group].noun}. '
                'Use up to 40 of a-z, 0-9, "_" and "-", starting with a letter.'
            )
    names = [DEFAULT_MODEL, *places] if group == "models" else list(places)
    # A variable spells "-" as "_", so it refers to a known name that differs only in that, if there is one.
    known = {variable_name(name) for name in names}
    pattern = f"PCTR_{group}_([A-Z][A-Z0-9_]{{0,39}})_({'|'.join(_NAMED[group].introduced_by)})".upper()
    found = (re.fullmatch(pattern, variable) for variable in sorted(variables))
    return list(dict.fromkeys([*names, *(new[1].lower() for new in found if new and f"PCTR_{new[1]}" not in known)]))


def _flattened(table: Mapping[str, Any], types: Mapping[str, Any], path: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        name = path + (key if path[:-1] in _NAMED else key.replace("-", "_"))
        is_section = name in _NAMED or any(known.startswith(f"{name}.") for known in types)
        if isinstance(value, dict) and name not in types and (value or is_section):
            yield from _flattened(value, types, f"{name}.")
        else:
            yield name, value


def _from_environment(environment: Mapping[str, str], settings: Iterable[str]) -> Iterator[tuple[str, str, Any]]:
    names = {variable_name(name): name for name in settings}
    for variable, text in environment.items():
        if _SERVICE_LINK.fullmatch(f"{variable}={text}"):
            continue
        if variable in names:
            yield variable, names[variable], text
        elif variable.startswith("PCTR_") and variable != FILE_VARIABLE:
            raise PctrError(f"{variable} is not a setting. Did you mean {_nearest(variable, names)}?")


def _checked(place: str, name: str, value: Any, types: Mapping[str, Any]) -> Any:
    if name not in types:
        raise PctrError(f"{place}: {name} is not a setting. Did you mean {_nearest(name, types)}?")
    wanted = types[name]
    if isinstance(value, str):
        value = _from_text(value, wanted)
    try:
        return msgspec.convert(value, wanted, strict=False, dec_hook=_decode)
    except msgspec.ValidationError as error:
        choices = f". Use one of: {', '.join(_choices(wanted))}" if _choices(wanted) else ""
        raise PctrError(f"{place}: {name}: {error}{choices}.") from None


def _from_text(text: str, wanted: Any) -> Any:
    parts = get_args(wanted)
    # Deployment templates leave a variable empty rather than unset.
    if not text and type(None) in parts:
        return None
    if get_origin(wanted) is dict:
        with suppress(ValueError):
            return tomllib.loads(f"table = {text}")["table"]
    if any(get_origin(part) is tuple for part in parts):
        return [item.strip(" \"'") for item in text.strip("[] ").split(",") if item.strip()]
    return next((choice for choice in _choices(wanted) if choice.lower() == text.lower()), text)


def _choices(wanted: Any) -> list[str]:
    return [wanted] if isinstance(wanted, str) else [choice for part in get_args(wanted) for choice in _choices(part)]


def _decode(wanted: type, value: Any) -> Any:
    if isinstance(value, wanted):
        return value
    if wanted is Duration:
        return Duration.parse(str(value))
    if wanted is Secret and isinstance(value, str):
        return Secret(value)
    raise ValueError("Expected text")


def _nearest(name: str, known: Iterable[str]) -> str:
    """Returns the most similar known name. It also finds a name that is right but lacks its section."""

    def similarity(candidate: str) -> float:
        spellings = (name, candidate), (name.rpartition(".")[2], candidate.rpartition(".")[2])
        return sum(difflib.SequenceMatcher(None, *pair).ratio() for pair in spellings)

    return max(known, key=similarity)
