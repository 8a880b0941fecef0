"""Writes docs/reference.md from the code: `python -m tools.reference`."""

import annotationlib
import inspect
import json
import re
import typing
from importlib.resources import files
from pathlib import Path

import click
import msgspec

import pipeline
from pipeline.cli.main import main
from pipeline.config.reference import tables
from pipeline.evaluation.simulator import World
from pipeline.kafka.catalogue import catalogue
from pipeline.ops.prometheus import CATALOGUE
from pipeline.serving.openapi import description
from pipeline.times import DAY_MS

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"

_OPENING = """\
# Reference

This page lists pctr's [commands](#commands), [settings](#settings), [events](#events), [HTTP routes](#http),
[topics](#topics), [metrics](#metrics) and [Python API](#python). `make docs` generates it from the code, so do not
edit it. Each command describes its own options, as in:

```sh
pctr replay --help
```"""

_SETTINGS = """\
Settings come from three places, each of which overrides the one before:

1. A TOML file, which is `--config FILE`, or else `PCTR_CONFIG`, or else `pctr.toml` if it exists.
2. A variable, which is `PCTR_` and the setting's full name in capitals, as in `PCTR_JOIN_LABEL_WINDOW=1h`.
3. A flag, as in `--set join.label_window=1h`.

A duration looks like `500ms`, `15m` or `1h30m`. Outside TOML, a list is separated by commas. The name of a model or an
arm has up to 40 of `a-z`, `0-9`, `_` and `-`. To add a model from the environment, set `PCTR_MODELS_NAME_METHOD`."""

_EVENTS = """\
Each event is a JSON object, and unknown fields are ignored. [Formats and limits](formats.md) has an example."""

_HTTP = """\
`GET /openapi.json` describes every body. An error is `{"error": "..."}`, and a 503 has a `Retry-After` header."""

_TOPICS = """\
Each name begins with the `prefix` setting. [`topics.toml`](../topics/topics.toml) has the exact settings."""

_METRICS = """\
Every worker reports on the whole pipeline, so take the `max` over workers and not the `sum`. The exceptions are the
metrics of a worker's own health, calls and served versions. A figure that is undefined is left out."""

_PYTHON = """\
These names are in the package `pipeline`, whose other modules may change. [Serve](serve.md#from-python) and
[Evaluate](evaluate.md#from-python) have examples."""


def _table(titles, rows):
    def line(cells):
        return "| " + " | ".join(_escaped(cell) for cell in cells) + " |"

    return "\n".join([line(titles), "|---" * len(titles) + "|", *map(line, rows)])


def _escaped(text):
    """Returns the text on one line, and keeps Markdown from reading a cell's end or emphasis into it."""
    text = re.sub(r"`[^`]*`|\*", lambda found: r"\*" if found[0] == "*" else found[0], " ".join(text.split()))
    return text.replace("|", r"\|")


def _code(*names):
    return ", ".join(f"`{name}`" for name in names)


def _commands():
    def rows(context):
        command = context.command
        if isinstance(command, click.Group):
            for name in command.list_commands(context):
                yield from rows(click.Context(command.get_command(context, name), context, name))
        else:
            arguments = (piece for piece in command.collect_usage_pieces(context) if piece != "[OPTIONS]")
            yield _code(" ".join([context.command_path, *arguments])), command.get_short_help_str(limit=500)

    yield _table(("Command", "What it does"), rows(click.Context(main, info_name="pctr")))


def _settings():
    yield _SETTINGS
    first_seen = {}
    for path, meaning, settings in tables():
        if path:
            yield f"### `[{path[:-1]}]`"
            yield meaning
        # The streams' mappings share most of their settings, and those are described only once.
        shared = [each for each in settings if first_seen.setdefault(each, path) != path]
        if shared:
            names = _code(*(each.name for each in shared))
            yield f"It takes {names}, as `[{first_seen[shared[0]][:-1]}]` does."
        if own := [each for each in settings if each not in shared]:
            rows = ((_code(s.name), _code(s.default) if s.default else "unset", s.takes, s.meaning) for s in own)
            yield _table(("Setting", "Default", "Value", "Meaning"), rows)


def _events():
    def schema_of(stream):
        return json.loads(files("pctr_topics").joinpath(f"{stream}.schema.json").read_text())

    request = schema_of("requests")
    types = request["$defs"]

    def rows(schema):
        for name, field in schema["properties"].items():
            notes = ["Required."] * (name in schema["required"]) + [field.get("description", "")]
            if kind := field.get("$ref"):
                notes.append(f"Its type is `{kind.rpartition('/')[2]}`.")
            yield _code(name), " ".join(notes)

    yield _EVENTS
    for title, schema in (
        ("Request field", request),
        ("Field of each of its `ads`", types["ad"]),
        ("Impression field", schema_of("impressions")),
        ("Engagement field", schema_of("engagements")),
    ):
        yield _table((title, "Meaning"), rows(schema))
    described = ((_code(name), kind["description"]) for name, kind in types.items() if "description" in kind)
    yield _table(("Type", "Meaning"), described)


def _http():
    routes, errors = [], {}
    for path, methods in description({}, has_token=False)["paths"].items():
        for method, operation in methods.items():
            routes.append((_code(f"{method.upper()} {path}"), operation["summary"]))
            errors |= {status: of["description"] for status, of in operation["responses"].items() if status != "200"}
    yield _HTTP
    yield _table(("Route", "What it does"), routes)
    yield _table(("Status", "Meaning"), sorted(errors.items()))


def _topics():
    def kept(topic):
        return "compacted" if topic.compacted else f"{topic.config['retention.ms'] // DAY_MS} days"

    yield _TOPICS
    rows = ((_code(topic.name), topic.kind, kept(topic), topic.holds) for topic in catalogue().topics)
    yield _table(("Topic", "Kind", "Retention", "What it holds"), rows)


def _metrics():
    yield _METRICS
    rows = ((_code(metric.name), _code(*metric.labels), metric.help) for metric in CATALOGUE)
    yield _table(("Metric", "Labels", "Meaning"), rows)


def _call(name, function):
    """Returns a function's name and parameters, without their types."""
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    parameters = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    return f"{name}{inspect.Signature(parameters)}"


def _python_names(name, thing):
    """Yields how to call a function, or a class and its public members, or a result and the results in its fields."""
    if inspect.isfunction(thing):
        yield _call(name, thing)
    elif issubclass(thing, Exception):
        yield f"class {name}({thing.__base__.__name__})"
    elif issubclass(thing, msgspec.Struct):
        yield f"{name}: {', '.join(thing.__struct_fields__)}"
        for field in msgspec.structs.fields(thing) if thing is not pipeline.Settings else ():
            for inner in typing.get_args(field.type):
                if inspect.isclass(inner) and issubclass(inner, msgspec.Struct):
                    yield from _python_names(f"{name}.{field.name}[...]", inner)
    else:
        members = {member: getattr(thing, member) for member in vars(thing) if not member.startswith("_")}
        # A class that has factories is not meant to be called.
        if not any(map(inspect.ismethod, members.values())):
            yield _call(name, thing)
        for member, value in members.items():
            yield _call(f"{name}.{member}", value) if callable(value) else f"{name}.{member}"


def _python():
    yield _PYTHON
    yield "\n".join(f"- `{line}`" for name in pipeline.__all__ for line in _python_names(name, getattr(pipeline, name)))
    yield "[`world.py`](../pipeline/evaluation/simulator/world.py) explains the fields of the simulator's world:"
    yield _code(_call("World", World))


def fresh_page():
    sections = {
        "Commands": _commands,
        "Settings": _settings,
        "Events": _events,
        "HTTP": _http,
        "Topics": _topics,
        "Metrics": _metrics,
        "Python": _python,
    }
    paragraphs = (each for title, section in sections.items() for each in (f"## {title}", *section()))
    return "\n\n".join([_OPENING, *paragraphs]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(fresh_page())
