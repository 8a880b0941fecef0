"""The format of the `dead-letters` topic, which keeps rejected records."""

import msgspec

from pipeline.formats.container import decode_json

_FORMAT = 1


class DeadLetter(msgspec.Struct, kw_only=True):
    """A key or value that is valid UTF-8 is kept as text. Any other goes in the matching `_base64` field."""

    format: int = _FORMAT
    topic: str
    partition: int
    offset: int
    timestamp: int
    code: str
    reason: str
    value: str | None = None
    value_base64: bytes | msgspec.UnsetType = msgspec.UNSET
    key: str | None = None
    key_base64: bytes | msgspec.UnsetType = msgspec.UNSET
    headers: list[tuple[str, bytes | None]] = []

    def keep(self, field: str, content: bytes | None) -> None:
        try:
            setattr(self, field, None if content is None else content.decode())
        except UnicodeDecodeError:
            setattr(self, f"{field}_base64", content)

    @classmethod
    def decode(cls, record: bytes) -> DeadLetter:
        return decode_json(record, cls, "a dead letter", _FORMAT)
