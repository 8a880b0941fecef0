"""Turns a caller's event into JSON."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec
import numpy as np

from pipeline.scoring.scores import BadRequest

Event = Mapping[str, Any] | str | bytes | bytearray
"""An event is given as a mapping of its fields, or as JSON."""


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    # msgspec takes no subclasses, such as pandas' Timestamp.
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, str):
        return str.__str__(value)
    raise TypeError(f"JSON has no {type(value).__name__}")


# orjson would refuse an integer past 64 bits.
_encode = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number").encode


def to_json(event: Event, name: str = "the event") -> bytes:
    if isinstance(event, bytes | bytearray):
        return bytes(event)
    try:
        return event.encode() if isinstance(event, str) else _encode(event)
    except (TypeError, ValueError, RecursionError) as error:
        raise BadRequest(f"{name} cannot be written as JSON: {error}.") from None
