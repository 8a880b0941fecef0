"""Defines the one form in which the scorer and the join report ads to the monitor. It has no ids or features."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from pipeline.config.limits import MAX_TIME_MS
from pipeline.formats.container import Format, join_rows, record_type, take_rows
from pipeline.native.hashing import combine
from pipeline.native.kernels import Array, kernel

NO_ARM, OTHER_ARMS = "", "(others)"

REQUESTED, SHOWN, SCORED, LEAKED, NO_ADS = (1 << bit for bit in range(5))
"""LEAKED means that the scoring version had already learned up to the request. NO_ADS marks an empty request."""

FACT = record_type(
    # These are the same as in an instance.
    key="i8",
    request="i8",
    request_time="i8",
    # With REQUESTED, this is the request's place in the learning order. With SCORED, it is the versions' watermark.
    learn_ms="i8",
    turn="i8",
    # These are what the ad carried in its request, or NaN.
    price="f8",
    served_pctr="f4",
    arm="i2",
    flags="i2",
)
_BYTE, _PCTR = np.dtype("u1"), np.dtype("<f4")
_FORMAT = Format("a batch of the monitor's facts", b"PCFA", 1, (_BYTE, FACT, _PCTR, _BYTE))
_NAMES = msgspec.json.Decoder(tuple[list[str], list[str]])


class Facts(NamedTuple):
    rows: Array
    pctr: Array
    """The predictions, indexed by [row, model]. A missing one is NaN."""
    clicked: Array
    """Whether the ad had an engagement that is the model's target, indexed by [row, model]."""
    models: list[str]
    arms: list[str]

    @classmethod
    def blank(cls, count: int, models: list[str], arms: list[str]) -> Facts:
        shape = count, len(models)
        return cls(np.zeros(count, FACT), np.full(shape, np.nan, _PCTR), np.zeros(shape, np.bool_), models, arms)

    @classmethod
    def of(cls, parts: Sequence[Facts]) -> Facts:
        """Concatenates one or more parts, which must all have the same models and arms."""
        rows, pctr, clicked, models, arms = zip(*parts, strict=True)
        return cls(join_rows(list(rows), FACT), np.concatenate(pctr), np.concatenate(clicked), models[0], arms[0])

    def take(self, numbers: Array) -> Facts:
        columns = take_rows(self.rows, numbers), self.pctr.take(numbers, 0), self.clicked.take(numbers, 0)
        return Facts(*columns, self.models, self.arms)

    def for_models(self, models: list[str]) -> Facts:
        """Returns the facts with a column for each of these models. The writer's settings may have named others."""
        if models == self.models:
            return self
        facts = Facts.blank(len(self.rows), models, self.arms)._replace(rows=self.rows)
        for column, name in enumerate(models):
            if name in self.models:
                facts.pctr[:, column] = self.pctr[:, self.models.index(name)]
                facts.clicked[:, column] = self.clicked[:, self.models.index(name)]
        return facts

    def pack(self) -> bytes:
        names = np.frombuffer(msgspec.json.encode([self.models, self.arms]), _BYTE)
        return _FORMAT.pack(names, self.rows, self.pctr.reshape(-1), self.clicked.reshape(-1).view(_BYTE))

    @classmethod
    def unpack(cls, packed: bytes | memoryview) -> Facts:
        names, rows, pctr, clicked = _FORMAT.unpack(packed)
        try:
            models, arms = _NAMES.decode(names.tobytes())
        except msgspec.DecodeError, UnicodeDecodeError:
            models, arms = [], []
        times = rows["request_time"]
        _FORMAT.require(
            models
            and len(pctr) == len(clicked) == len(rows) * len(models)
            and ((rows["arm"] >= 0) & (rows["arm"] < len(arms)) & (times >= 0) & (times <= MAX_TIME_MS)).all()
        )
        return cls(rows, pctr.reshape(-1, len(models)), clicked.reshape(-1, len(models)) != 0, models, arms)


def keys_of(ads: Array, request_times: Array) -> Array:
    """Returns the `key` that the join gives to the instances of these ads."""
    keys = ads.astype(np.int64)
    _combine_each(keys, request_times.astype(np.int64))
    return keys


@kernel
def _combine_each(keys: Array, others: Array) -> None:
    for index in range(len(keys)):
        keys[index] = combine(keys[index], others[index])
