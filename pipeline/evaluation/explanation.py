"""Explains one score by each feature family's part of the log odds, under the names that the request used."""

import math
from collections import defaultdict

import numpy as np
from msgspec import Struct

from pipeline.errors import PctrError
from pipeline.evaluation.names import Names
from pipeline.features.families import (
    CONTEXT_MATCH,
    KINDS,
    POSITION,
    POSTS_OVERLAP,
    POSTS_VECTORS,
    PROFILE_OVERLAP,
    PROFILE_VECTORS,
    USER_MATCH,
)
from pipeline.features.field_names import POSITION_FIELD
from pipeline.features.similarity import cosine_of, empty_sums
from pipeline.model.learner import Learner, ModelSpec
from pipeline.scoring.scores import BadRequest, read_request
from pipeline.types.ads import NO_POSITION, WORD, base_features, ids_of, positions
from pipeline.types.base_features import CATEGORY, REAL, VALUE_MASK, field_of, type_of
from pipeline.types.raw_records import RawRecords

_MOST_VALUES_SHOWN = 8


class Contribution(Struct, frozen=True):
    feature: str
    value: str
    group: str | None
    log_odds: float


class Explanation(Struct, frozen=True):
    ad_id: str
    pctr: float
    log_odds: float
    base: float
    """The log odds of an ad with no features. With the contributions, they add up to `log_odds`."""
    contributions: list[Contribution]
    """They are sorted by absolute size, largest first."""


class Subject:
    """The ad to explain, within a request to score."""

    def __init__(self, body: bytes, ad_id: str | None) -> None:
        """With no `ad_id`, it takes the request's first ad."""
        try:
            parsed, self.model = read_request(body)
        except BadRequest as error:
            raise PctrError(f"The request cannot be scored: {error}") from None
        rows, self._heap = parsed.events
        (self.ad_ids,) = ids_of(self._heap, rows["place"], ["ad_id"])
        if not self.ad_ids:
            raise PctrError("The request has no ads, so there is no score to explain.")
        self.ad_id = self.ad_ids[0] if ad_id is None else ad_id
        if self.ad_id not in self.ad_ids:
            raise PctrError(f"The request has no ad {ad_id!r}. It has {_listed(list(map(repr, self.ad_ids)))}.")
        self._place = int(rows["place"][self.ad_ids.index(self.ad_id)])
        self._names = Names(None)
        self._names.see(RawRecords.of([body]))
        self._bags: dict[int, list[int]] = defaultdict(list)
        for feature in base_features(self._heap, np.array([self._place]))[0].tolist():
            self._bags[field_of(feature)].append(feature)

    def explain(self, learner: Learner) -> Explanation:
        base, parts = learner.contributions(self._heap, self._place)
        contributions = [
            Contribution(
                feature=KINDS[kind].label.format(self._names.field(first), self._names.field(second)),
                value=self._value(kind, first, second, learner.spec),
                group=KINDS[kind].group,
                log_odds=part,
            )
            for (kind, first, second), part in parts.items()
        ]
        pctr = float(learner.predict(self._heap, np.array([self._place]))[0])
        contributions.sort(key=lambda contribution: -abs(contribution.log_odds))
        return Explanation(self.ad_id, pctr, math.log(pctr) - math.log1p(-pctr), base, contributions)

    def _value(self, kind: int, first: int, second: int, spec: ModelSpec) -> str:
        if kind in (PROFILE_VECTORS, POSTS_VECTORS):
            ours, theirs = (np.array(self._bags[field], WORD) for field in (first, second))
            return f"cosine {cosine_of(ours, theirs, spec.vectors.hashes, spec.vectors.rows, empty_sums()):.2f}"
        if kind in (PROFILE_OVERLAP, POSTS_OVERLAP, USER_MATCH, CONTEXT_MATCH):
            hashes = {feature & VALUE_MASK for feature in self._bags[first]}
            both = [feature for feature in self._bags[second] if feature & VALUE_MASK in hashes]
            return _listed(sorted(map(self._names.value, both))) or "nothing shared"
        fields = [POSITION_FIELD] if kind == POSITION else filter(None, (first, second))
        return " × ".join(self._values_of(field, spec) for field in fields)

    def _values_of(self, field: int, spec: ModelSpec) -> str:
        if field == POSITION_FIELD:
            (position,) = positions(self._heap, np.array([self._place]))
            return str(spec.features.default_position if position == NO_POSITION else position)
        bag = self._bags[field]
        # A long integer is both a category and a number, and only the category has all its digits.
        if [type_of(feature) for feature in bag] == [CATEGORY, REAL] and self._names.value(bag[0])[-10:].isdigit():
            bag = bag[:1]
        return _listed(sorted(set(map(self._names.value, bag))))


def _listed(texts: list[str]) -> str:
    more = len(texts) - _MOST_VALUES_SHOWN
    return ", ".join(texts[:_MOST_VALUES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
