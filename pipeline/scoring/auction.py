"""Runs the auction for a request with candidates, and returns the winners and the request event to log."""

import codecs
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from pipeline.config.arms import ArmSplit, AuctionTerms
from pipeline.config.limits import MAX_EVENT_BYTES
from pipeline.config.settings import Settings
from pipeline.ingest.projection import NULL, UNREADABLE, read_items, read_members
from pipeline.model.learner import Learner
from pipeline.native.kernels import Array
from pipeline.scoring.scores import BadRequest, model_named, read_request
from pipeline.scoring.second_price import MAX_BID, Candidates, Winners, sell
from pipeline.training.versions import LoadedModel
from pipeline.types.ads import amounts_of, ids_of, set_positions
from pipeline.types.events import Events


class AuctionResult(NamedTuple):
    answer: dict[str, Any]
    """The response to POST /v1/auction."""
    event: bytes
    """The record for the `requests` topic, on one line."""


class Auctioneer:
    def __init__(self, settings: Settings, new_id: Callable[[], str] = lambda: secrets.token_hex(16)) -> None:
        self._split, self._slots, self._new_id = ArmSplit(settings), settings.slots, new_id
        self._has_arms = bool(settings.arms)

    def run(self, models: Mapping[str, LoadedModel], body: bytes, now_ms: int) -> AuctionResult:
        members, body = self._completed(body, now_ms)
        parsed, asked_model = read_request(body, now_ms)
        (user_id,), (request_id,) = ids_of(parsed.events.heap, parsed.verdicts["place"], ["user_id", "request_id"])
        terms = self._split.terms_of(user_id)
        if not self._has_arms:
            terms = terms._replace(arm=_arm_in(members), model=asked_model)
        loaded = model_named(models, terms.model)

        rows, heap = parsed.events
        _check_candidates(parsed.events)
        winners, pctrs = hold_auctions(loaded.learner, parsed.events, terms, self._slots)
        (ad_ids,) = ids_of(heap, rows["place"][winners.candidates], ["ad_id"])
        results = [
            {"position": self._slots[slot], "pctr": pctr, "price": price}
            for slot, pctr, price in zip(winners.slots.tolist(), pctrs.tolist(), winners.prices.tolist(), strict=True)
        ]
        served_by = {"arm": terms.arm, "model": terms.model, "version": loaded.version}
        answer = {
            "request_id": request_id,
            "timestamp": int(parsed.verdicts["time"][0]),
            **served_by,
            "winners": [{"ad_id": ad_id, **result} for ad_id, result in zip(ad_ids, results, strict=True)],
        }
        return AuctionResult(answer, _event(members, served_by, winners.candidates, results))

    def _completed(self, body: bytes, now_ms: int) -> tuple[dict[str, Any], bytes]:
        """Gives the request an id and a time if it has none. Returns its members and its text."""
        try:
            members: dict[str, Any] = read_members(body.removeprefix(codecs.BOM_UTF8))
        except UNREADABLE:
            read_request(body, now_ms)  # This raises an error that names the cause.
            raise BadRequest("not valid JSON.") from None
        defaults: dict[str, Any] = {}
        if members.get("request_id", NULL) == NULL:
            defaults["request_id"] = self._new_id()
        if members.get("timestamp", NULL) == NULL:
            defaults["timestamp"] = now_ms
        members |= defaults
        return members, msgspec.json.encode(members) if defaults else body


def hold_auctions(
    learner: Learner, requests: Events, terms: AuctionTerms, slots: Sequence[int]
) -> tuple[Winners, Array]:
    """Returns the winners, and the prediction for each in the slot that it gets. It overwrites the ads' positions."""
    rows, heap = requests
    places = rows["place"]
    set_positions(heap, places, slots[0])
    pctrs = learner.predict(heap, places)
    winners = sell(Candidates(rows["request"], rows["ad"], _bids(requests), pctrs), terms, len(slots))
    places, pctrs, lower = places[winners.candidates], pctrs[winners.candidates], np.flatnonzero(winners.slots)
    if len(lower):
        set_positions(heap, places[lower], np.asarray(slots)[winners.slots[lower]])
        pctrs[lower] = learner.predict(heap, places[lower])
    return winners, pctrs


def _bids(requests: Events) -> Array:
    return amounts_of(requests.heap, requests.rows["place"], "bid")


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
    arm = msgspec.json.decode(members.get("arm", NULL))
    return None if arm is None else arm if isinstance(arm, str) else str(int(arm))


def _event(members: dict[str, Any], served_by: dict[str, Any], winners: Array, results: list[dict[str, Any]]) -> bytes:
    candidates = read_items(members["ads"])
    ads = [read_members(candidates[index]) | result for index, result in zip(winners.tolist(), results, strict=True)]
    event = msgspec.json.format(msgspec.json.encode(members | served_by | {"ads": ads}), indent=-1)
    if len(event) > MAX_EVENT_BYTES:
        raise BadRequest(f"with its prices, the request's event would be longer than {MAX_EVENT_BYTES:,} bytes.")
    return event
