"""Reads and writes model files. Each holds one snapshot, with its manifest and word vectors, under a CRC."""

import struct
from pathlib import Path

from pipeline.errors import FormatError
from pipeline.storage.atomic_file import replacing
from pipeline.training.versions import LoadedModel, Version

_TAG, _FORMAT = b"PCTRMODL", 1
_HEAD = struct.Struct("<8sQ")


def write_model(file: Path, loaded: LoadedModel) -> None:
    with replacing(file) as out:
        out.writelines(model_parts(loaded))


def model_parts(loaded: LoadedModel) -> list[bytes | memoryview]:
    return [_HEAD.pack(_TAG, _FORMAT), *loaded.whole().parts()]


def read_model(file: Path) -> LoadedModel:
    with file.open("rb") as source:
        head = source.read(_HEAD.size)
        if len(head) < _HEAD.size or not head.startswith(_TAG):
            raise FormatError(
                f"{file} is not a model file. Make one with `pctr model export` or `pctr replay --save-model`."
            )
        if (found := _HEAD.unpack(head)[1]) != _FORMAT:
            raise FormatError(
                f"{file} is in format {found}, and this release reads format {_FORMAT}. Use the release that wrote it."
            )
        try:
            return LoadedModel.of(Version.unpack(source.read()))
        except FormatError as error:
            raise FormatError(f"{file} is damaged or cut short, so copy or save it again. {error}") from None
