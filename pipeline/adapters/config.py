"""Reads settings from a TOML file, `PCTR_` variables and flags, each overriding the one before."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

import msgspec

from pipeline.errors import PctrError
from pipeline.settings import Secret, Section, Settings
from pipeline.times import Duration

DEFAULT_FILE = Path("pctr.toml")
FILE_VARIABLE = "PCTR_CONFIG"
# Kubernetes sets these in every pod, for a service whose name starts with "pctr".
_SERVICE_LINK = re.compile(r"PCTR_(\w+_)?(SERVICE_(HOST|PORT)\w*=.*|PORT_\d+_\w+=.*|PORT=tcp://.*)")


def setting_types(section: type[Section] = Settings, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting's dotted name and type."""
    for field in msgspec.structs.fields(section):
        if isinstance(field.type, type) and issubclass(field.type, Section):
            yield from setting_types(field.type, f"{path}{field.name}.")
        else:
            yield path + field.name, field.type


_TYPES = dict(setting_types())


def variable_name(setting: str) -> str:
    return "PCTR_" + setting.upper().replace(".", "_")


def load_settings(
    file: Path | None = None, flags: Mapping[str, Any] | None = None, environment: Mapping[str, str] = os.environ
) -> Settings:
    """`flags` maps dotted names to values, which may be text as it was typed."""
    file = file or (Path(environment[FILE_VARIABLE]) if environment.get(FILE_VARIABLE) else None)
    if file is None and DEFAULT_FILE.exists():
        file = DEFAULT_FILE
    given = [
        *(_from_file(file) if file else ()),
        *_from_environment(environment),
        *(("the command line", name, value) for name, value in (flags or {}).items()),
    ]
    tree: dict[str, Any] = {}
    for place, name, value in given:
        *sections, leaf = name.split(".")
        branch = tree
        checked = _checked(place, name, value)
        for section in sections:
            branch = branch.setdefault(section, {})
        branch[leaf] = checked
    return msgspec.convert(tree, Settings, dec_hook=_decode)


def dump_settings(settings: Settings) -> Any:
    """Plain values, secrets included, to hand to a child process through a pipe."""
    return msgspec.to_builtins(settings, enc_hook=str)


def undump_settings(plain: Any) -> Settings:
    return msgspec.convert(plain, Settings, dec_hook=_decode)


def _from_file(file: Path) -> Iterator[tuple[str, str, Any]]:
    try:
        document = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise PctrError(f"{file}: {error.strerror}.") from None
    except ValueError as error:
        raise PctrError(f"{file}: not valid TOML in UTF-8: {error}.") from None
    return ((str(file), name, value) for name, value in _flattened(document))


def _flattened(table: Mapping[str, Any], path: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        name = path + key.replace("-", "_")
        if isinstance(value, dict) and (value or any(known.startswith(f"{name}.") for known in _TYPES)):
            yield from _flattened(value, f"{name}.")
        else:
            yield name, value


def _from_environment(environment: Mapping[str, str]) -> Iterator[tuple[str, str, Any]]:
    names = {variable_name(name): name for name in _TYPES}
    for variable, text in environment.items():
        if _SERVICE_LINK.fullmatch(f"{variable}={text}"):
            continue
        if variable in names:
            yield variable, names[variable], text
        elif variable.startswith("PCTR_") and variable != FILE_VARIABLE:
            raise PctrError(f"{variable} is not a setting. Did you mean {_nearest(variable, names)}?")


def _checked(place: str, name: str, value: Any) -> Any:
    if name not in _TYPES:
        raise PctrError(f"{place}: {name} is not a setting. Did you mean {_nearest(name, _TYPES)}?")
    wanted = _TYPES[name]
    if isinstance(value, str):
        value = _from_text(value, wanted)
    try:
        return msgspec.convert(value, wanted, strict=False, dec_hook=_decode)
    except msgspec.ValidationError as error:
        described = msgspec.inspect.type_info(wanted)
        choices = f". Use one of: {', '.join(map(str, described.values))}" if hasattr(described, "values") else ""
        raise PctrError(f"{place}: {name}: {error}{choices}.") from None


def _from_text(text: str, wanted: Any) -> Any:
    parts = get_args(wanted)
    # Deployment templates leave a variable empty rather than unset.
    if not text and type(None) in parts:
        return None
    if any(get_origin(part) is tuple for part in parts):
        return [item.strip(" \"'") for item in text.strip("[] ").split(",") if item.strip()]
    return next((choice for choice in parts if isinstance(choice, str) and choice.lower() == text.lower()), text)


def _decode(wanted: type, value: Any) -> Any:
    if isinstance(value, wanted):
        return value
    if wanted is Duration:
        return Duration.parse(str(value))
    if wanted is Secret and isinstance(value, str):
        return Secret(value)
    raise ValueError("Expected text")


def _nearest(name: str, known: Iterable[str]) -> str:
    """The best match, also for a name that is right but lacks its section."""

    def likeness(candidate: str) -> float:
        spellings = (name, candidate), (name.rpartition(".")[2], candidate.rpartition(".")[2])
        return sum(difflib.SequenceMatcher(None, *pair).ratio() for pair in spellings)

    return max(known, key=likeness)
