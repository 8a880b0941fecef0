"""The form of a model's feature settings that kernels read."""

from typing import NamedTuple

import numpy as np

from pipeline.features.families import KINDS, POSITION
from pipeline.features.field_names import POSITION_FIELD, key_of
from pipeline.features.named_crosses import CROSS
from pipeline.features.settings import FeatureSettings
from pipeline.features.transforms import Transforms
from pipeline.features.word_vectors import Vectors
from pipeline.native.kernels import Array


class FeaturePlan(NamedTuple):
    bits: int
    kinds: int
    """A bit for each kind of family that is in use."""
    default_position: int
    reads_position: bool
    transforms: Transforms
    crosses: Array
    word_hashes: Array
    word_vectors: Array

    @classmethod
    def of(cls, features: FeatureSettings, vectors: Vectors) -> FeaturePlan:
        dropped = features.dropped_fields
        known = enumerate(KINDS[: features.kinds])
        kinds = {number for number, kind in known if not (kind.group and features.drops_group(kind.group))}
        if POSITION_FIELD in dropped:
            kinds.discard(POSITION)
        crosses = [(key_of(first), key_of(second)) for first, second in features.crosses]
        return cls(
            bits=features.bits,
            kinds=sum(1 << kind for kind in kinds),
            default_position=features.default_position,
            reads_position=POSITION_FIELD not in dropped,
            transforms=Transforms.of(features),
            crosses=np.array([cross for cross in crosses if dropped.isdisjoint(cross)], CROSS),
            word_hashes=vectors.hashes,
            word_vectors=vectors.rows,
        )
