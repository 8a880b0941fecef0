"""Auction: a request with candidates in; the winners, and the request event that records them, out."""

import codecs
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from pipeline.ads import BID, amounts_of, ids_of
from pipeline.auction.arms import Split, Terms
from pipeline.auction.rules import MAX_BID, Candidates, Winners, sell
from pipeline.events import REQUESTS, Events
from pipeline.features.envelope import VALID
from pipeline.features.parse import Parsed, Texts, parse
from pipeline.features.reasons import explain
from pipeline.kernels import Array
from pipeline.limits import MAX_EVENT_BYTES
from pipeline.model.learner import Learner
from pipeline.model.versions import Loaded
from pipeline.settings import Settings
from pipeline.stages.score import BadRequest, UnknownModel

# Values stay as they were spelled: decoded, a long number would be rounded, and become another feature.
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
_NULL = msgspec.Raw(b"null")


class Outcome(NamedTuple):
    answer: dict[str, Any]
    """For the caller of POST /v1/auction."""
    event: bytes
    """For the `requests` topic, on one line."""


class Auctioneer:
    def __init__(self, settings: Settings, new_id: Callable[[], str] = lambda: secrets.token_hex(16)) -> None:
        self._split, self._slots, self._new_id = Split(settings), settings.slots, new_id
        self._has_arms = bool(settings.arms)

    def run(self, models: Mapping[str, Loaded], body: bytes, now_ms: int) -> Outcome:
        members, parsed = self._read(body, now_ms)
        (verdict,) = parsed.verdicts
        ((user_id, request_id, _),) = parsed.requests(np.ones(1, np.bool_))
        terms = self._split.terms_of(user_id)
        if not self._has_arms:
            terms = terms._replace(arm=_arm_in(members), model=parsed.label(verdict) or terms.model)
        if (loaded := models.get(terms.model)) is None:
            raise UnknownModel(f'there is no model "{terms.model[:60]}". This scorer has: {", ".join(models)}.')

        rows, heap = parsed.events
        _check_candidates(parsed.events)
        winners, pctrs = hold_auctions(loaded.learner, parsed.events, terms, self._slots)
        *_, ad_ids = ids_of(heap, rows["place"][winners.candidates])
        results = [
            {"position": self._slots[slot], "pctr": pctr, "price": price}
            for slot, pctr, price in zip(winners.slots.tolist(), pctrs.tolist(), winners.prices.tolist(), strict=True)
        ]
        served_by = {"arm": terms.arm, "model": terms.model, "version": loaded.version}
        answer = {
            "request_id": request_id,
            "timestamp": int(verdict["time"]),
            **served_by,
            "winners": [{"ad_id": ad_id, **result} for ad_id, result in zip(ad_ids, results, strict=True)],
        }
        return Outcome(answer, _event(members, served_by, winners.candidates, results))

    def _read(self, body: bytes, now_ms: int) -> tuple[dict[str, Any], Parsed]:
        """The request with an id and a time, as JSON members and as features."""
        try:
            members: dict[str, Any] = _MEMBERS.decode(body.removeprefix(codecs.BOM_UTF8))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            _parsed(body, now_ms)
            raise BadRequest("not valid JSON.") from None
        made_up: dict[str, Any] = {}
        if members.get("request_id", _NULL) == _NULL:
            made_up["request_id"] = self._new_id()
        if members.get("timestamp", _NULL) == _NULL:
            made_up["timestamp"] = now_ms
        members |= made_up
        return members, _parsed(msgspec.json.encode(members) if made_up else body, now_ms)


def hold_auctions(learner: Learner, requests: Events, terms: Terms, slots: Sequence[int]) -> tuple[Winners, Array]:
    """The winners among the rows, and the prediction for each in the slot that it gets. It overwrites positions."""
    rows, heap = requests
    places = rows["place"]
    _move(heap, places, slots[0])
    pctrs = learner.predict(heap, places)
    winners = sell(Candidates(rows["request"], rows["ad"], _bids(requests), pctrs), terms, len(slots))
    places, pctrs, lower = places[winners.candidates], pctrs[winners.candidates], np.flatnonzero(winners.slots)
    if len(lower):
        _move(heap, places[lower], np.asarray(slots)[winners.slots[lower]])
        pctrs[lower] = learner.predict(heap, places[lower])
    return winners, pctrs


def _move(heap: Array, places: Array, positions: Array | int) -> None:
    heap[places] = heap[places] & 0xFFFFFFFF | (positions + 1) << 32


def _bids(requests: Events) -> Array:
    return amounts_of(requests.heap, requests.rows["place"], BID)


def _parsed(body: bytes, now_ms: int) -> Parsed:
    (parsed,) = parse(Texts.of([body]), REQUESTS, now_ms, to_score=True)
    if parsed.verdicts["fault"][0] != VALID:
        raise BadRequest(explain(parsed.verdicts[0], body).text)
    return parsed


def _check_candidates(request: Events) -> None:
    bids, ads = _bids(request), request.rows["ad"].tolist()
    if not (in_range := (bids >= 0) & (bids <= MAX_BID)).all():
        index = int(in_range.argmin())
        fault = "is missing" if np.isnan(bids[index]) else f"{bids[index]:g} is not from 0 to {MAX_BID:g}"
        raise BadRequest(f"ads[{index}].bid {fault}. Give each candidate the most that it would pay for an engagement.")
    if len(set(ads)) < len(ads):
        firsts: dict[int, int] = {}
        index = next(index for index, ad in enumerate(ads) if firsts.setdefault(ad, index) != index)
        raise BadRequest(f"ads[{index}].ad_id repeats that of ads[{firsts[ads[index]]}]. Send each candidate once.")


def _arm_in(members: Mapping[str, msgspec.Raw]) -> str | None:
    arm = msgspec.json.decode(members.get("arm", _NULL))
    return None if arm is None else arm if isinstance(arm, str) else str(int(arm))


def _event(members: dict[str, Any], served_by: dict[str, Any], winners: Array, results: list[dict[str, Any]]) -> bytes:
    candidates = _ITEMS.decode(members["ads"])
    ads = [_MEMBERS.decode(candidates[index]) | result for index, result in zip(winners.tolist(), results, strict=True)]
    event = msgspec.json.format(msgspec.json.encode(members | served_by | {"ads": ads}), indent=-1)
    if len(event) > MAX_EVENT_BYTES:
        raise BadRequest(f"with its prices, the request's event would be longer than {MAX_EVENT_BYTES:,} bytes.")
    return event
