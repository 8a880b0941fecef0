"""Every format that the source defines, and the folders of fixtures."""

import importlib
import re
from pathlib import Path

import msgspec

import pipeline
from pipeline.formats.container import Format

ROOT = Path(__file__).parent
FOLDERS = sorted(ROOT.glob("v[0-9]*"), key=lambda folder: int(folder.name[1:]))

_NEVER_READ_BY_ANOTHER_RELEASE = {"PCSP"}
"""These go in temporary files."""
_RECORDED_AS = {
    "ingest.dead_letter": "adapters.dead_letters",
    "join.step": "stages.join",
    "kafka.checkpoints": "adapters.checkpoints",
    "kafka.releases": "adapters.releases",
    "serving.disk_cache": "adapters.disk_copy",
    "storage.model_file": "adapters.model_file",
    "storage.rocks": "adapters.rocks",
    "training.versions": "model.versions",
}
"""The name that the fixtures have for a module's format, where it is not the module's own."""

Records = list[tuple[bytes | None, bytes | None]]
"""The keys and values of one partition."""


def stored_formats():
    """The version of each: a binary one by its tag, and any other by the module that has its `FORMAT`."""
    formats, package = {}, Path(pipeline.__file__).parent
    for file in sorted(package.rglob("*.py")):
        if file.name != "container.py" and re.search(r"\bFormat\(|\bdecode_json\(|FORMAT = ", file.read_text("utf-8")):
            name = ".".join(file.relative_to(package).with_suffix("").parts)
            for constant, value in vars(importlib.import_module(f"pipeline.{name}")).items():
                if isinstance(value, Format):
                    formats[value.tag.decode()] = value.version
                elif constant.endswith("FORMAT") and isinstance(value, int):
                    formats[_RECORDED_AS.get(name, name)] = value
    return {name: version for name, version in formats.items() if name not in _NEVER_READ_BY_ANOTHER_RELEASE}


def records_in(file):
    return msgspec.json.decode(file.read_bytes(), type=Records)
