"""The crosses that every model gets, as many as fit a budget: chiefly user and context fields by ad fields."""

import numpy as np

from pipeline.features.coordinates import LASTING, Sink, put, wants
from pipeline.features.cross_operands import (
    AD_BAG,
    AD_ONE,
    AD_SIZE,
    CONTEXT_ONE,
    OWNER,
    TOPIC,
    USER_BAG,
    USER_ONE,
    USER_SIZE,
)
from pipeline.features.families import AD_CROSS, CONTEXT_CROSS, CROSS, SIZE_CROSS, family_of
from pipeline.features.fields import Fields
from pipeline.native.hashing import mix
from pipeline.native.kernels import inline, inner

_MOST, _FEW = 128, 40
_BLOCKS = np.array(
    [
        # Each row has two operands, the kind of family, and the most crosses that the ad may have once these are added.
        # The likeliest to matter come first.
        (USER_ONE, TOPIC, CROSS, _MOST),
        (USER_BAG, TOPIC, CROSS, _MOST),
        (USER_ONE, OWNER, CROSS, _MOST),
        (CONTEXT_ONE, TOPIC, CONTEXT_CROSS, _MOST),
        (USER_ONE, AD_ONE, CROSS, _MOST),
        (CONTEXT_ONE, AD_ONE, CONTEXT_CROSS, _MOST),
        (USER_SIZE, TOPIC, SIZE_CROSS, _FEW),
        (CONTEXT_ONE, OWNER, CONTEXT_CROSS, _FEW),
        (USER_BAG, AD_ONE, CROSS, _FEW),
        (USER_BAG, AD_BAG, CROSS, _FEW),
        (USER_ONE, AD_BAG, CROSS, _FEW),
        (USER_SIZE, AD_ONE, SIZE_CROSS, _FEW),
        (USER_ONE, AD_SIZE, SIZE_CROSS, _FEW),
    ]
)


@inner
def put_crosses(fields: Fields, sink: Sink, count: int) -> int:
    """A block of crosses comes whole or not at all, so that none depends on the order of the fields' hashes."""
    first, sizes = count, fields.operand_sizes
    for block in range(len(_BLOCKS)):
        left, right, kind = _BLOCKS[block, 0], _BLOCKS[block, 1], _BLOCKS[block, 2]
        if 0 < sizes[left] * sizes[right] <= _BLOCKS[block, 3] - (count - first):
            count = _put_block(fields, left, right, kind, sink, count)
    # In a table that was imported, what is known of the user is among the ad's features.
    knows_user = sizes[USER_ONE] + sizes[USER_BAG] + sizes[CONTEXT_ONE] > 0
    if not knows_user and sizes[AD_ONE] * (sizes[AD_ONE] - 1) // 2 + sizes[AD_ONE] * sizes[OWNER] <= _MOST:
        count = _put_block(fields, OWNER, AD_ONE, AD_CROSS, sink, count)
        count = _put_block(fields, AD_ONE, AD_ONE, AD_CROSS, sink, count)
    return count


@inline
def _put_block(fields: Fields, left: int, right: int, kind: int, sink: Sink, count: int) -> int:
    lefts, rights, size = fields.operands[left], fields.operands[right], fields.operand_sizes[right]
    for index in range(fields.operand_sizes[left] if wants(sink, kind) else 0):
        field, value, x = lefts[index].field, mix(lefts[index].value), lefts[index].x
        for other in range(index + 1 if left == right else 0, size):
            theirs = rights[other]
            count = put(sink, count, family_of(kind, field, theirs.field), value ^ theirs.value, x * theirs.x, LASTING)
    return count
