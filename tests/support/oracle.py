"""The join rules, stated slowly and obviously, as sets. Whatever the product joins is compared with this.

    expected = join(requests, impressions, engagements, Rules(label_window_ms=60_000))
    assert canonical(exported_instances) == expected.instances
    assert outcomes(summary["events"]) == expected.events

Events are valid dicts, with timestamps in milliseconds. The parser is asked only for the hashes that break ties.
"""

import json
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from pipeline.ingest.parse import parse
from pipeline.times import FOREVER
from pipeline.types.events import IMPRESSIONS, REQUESTS
from pipeline.types.raw_records import RawRecords

STREAMS = ("requests", "impressions", "engagements")
OUTCOMES = ("read", "used", "duplicate", "unmatched", "ignored", "rejected")


class Rules(NamedTuple):
    label_window_ms: int = 8 * 3_600_000
    session_window_ms: int = 15 * 60_000
    pseudo_window_ms: int = 8 * 3_600_000
    max_pseudo_pairs: int = 32
    pairing: str = "both"
    targets: tuple = ("click", "retweet", "reply", "favorite")


class Single(NamedTuple):
    timestamp: int
    kind: str
    user_id: str
    request_id: str
    ad_id: str


class Pair(NamedTuple):
    timestamp: int
    kind: str
    user_id: str
    clicked: tuple
    skipped: tuple
    weight: float


class Joined(NamedTuple):
    instances: list
    """Singles and Pairs, sorted."""
    events: dict
    """For each stream, how many events were read, and how many ended in each count."""


@dataclass(eq=False)
class Ad:
    user_id: str
    request_id: str
    ad_id: str
    requested: int
    impressions: list = field(default_factory=list)
    engagements: list = field(default_factory=list)
    fingerprints: tuple = ()

    @property
    def shown(self):
        return max(min(self.impressions), self.requested) if self.impressions else None

    @property
    def clicked(self):
        return max(min(self.engagements), self.shown) if self.impressions and self.engagements else None


def join(requests, impressions, engagements, rules=None):
    rules = rules or Rules()
    counts = {stream: Counter() for stream in STREAMS}
    for stream, events in zip(STREAMS, (requests, impressions, engagements), strict=True):
        counts[stream]["read"] = len(events)

    known = _ads(requests, rules, counts["requests"])
    positives = [event for event in engagements if (event.get("kind") or "click").lower() in rules.targets]
    counts["engagements"]["ignored"] = len(engagements) - len(positives)
    for stream, callbacks in ("impressions", impressions), ("engagements", positives):
        for callback in callbacks:
            time, copies = callback["timestamp"], known.get(_ids(callback, callback), [])
            matching = [ad for ad in copies if abs(time - ad.requested) <= rules.label_window_ms]
            if matching:
                getattr(matching[0], stream).append(time)
            else:
                counts[stream]["unmatched"] += 1

    ads = [ad for copies in known.values() for ad in copies]
    shown = [ad for ad in ads if ad.shown is not None]
    clicked = [ad for ad in shown if ad.clicked is not None]
    counts["impressions"].update(used=len(shown), duplicate=sum(len(ad.impressions) - 1 for ad in shown))
    counts["engagements"].update(used=len(clicked), duplicate=sum(len(ad.engagements) - 1 for ad in clicked))
    counts["engagements"]["unmatched"] += sum(len(ad.engagements) for ad in ads if ad.shown is None)

    instances = [Single(ad.shown, "negative", ad.user_id, ad.request_id, ad.ad_id) for ad in shown]
    instances += [Single(ad.clicked, "positive", ad.user_id, ad.request_id, ad.ad_id) for ad in clicked]
    by_user = defaultdict(list)
    for ad, row in zip(shown, _rows([_as_callback(ad) for ad in shown], IMPRESSIONS), strict=True):
        ad.fingerprints = (int(row["request"]), int(row["ad"]))
        by_user[ad.user_id].append(ad)
    for of_one_user in by_user.values():
        instances += _pairs(of_one_user, rules)
    return Joined(sorted(instances), outcomes(counts))


def canonical(exported):
    """Instances as `--instances` and `pctr tail` give them, in the form and order of `Joined.instances`."""
    return sorted(map(as_tuple, exported))


def as_tuple(instance):
    time, kind, user = instance["timestamp"], instance["kind"], instance["user_id"]
    if kind == "single":
        kind = "positive" if instance["label"] else "negative"
        return Single(time, kind, user, instance["request_id"], instance["ad_id"])
    clicked, skipped = ((instance[side]["request_id"], instance[side]["ad_id"]) for side in ("clicked", "skipped"))
    return Pair(time, kind, user, clicked, skipped, round(instance["weight"], 9))


def outcomes(events):
    """The `events` of `pctr replay --json` or `pctr status --json`, in the form of `Joined.events`."""
    return {stream: {outcome: events[stream][outcome] for outcome in OUTCOMES} for stream in STREAMS}


def _ads(requests, rules, counts):
    """Rule 1. For each three ids, the copies that count, earliest first."""
    with_ads = [request for request in requests if request["ads"]]
    counts["used"] += len(requests) - len(with_ads)
    digests = [int(row["digest"]) for row in _rows(with_ads, REQUESTS) if row["first"]]
    known = defaultdict(list)
    for _, request in sorted(zip(digests, with_ads, strict=True), key=lambda each: (each[1]["timestamp"], each[0])):
        time, brings_news = request["timestamp"], False
        for ad in request["ads"]:
            copies = known[_ids(request, ad)]
            if not copies or time - copies[-1].requested > rules.label_window_ms:
                copies.append(Ad(*_ids(request, ad), requested=time))
                brings_news = True
        counts["used" if brings_news else "duplicate"] += 1
    return known


def _pairs(shown, rules):
    """Rules 5 to 8, for one user's shown ads."""
    pairs, formed_by = [], defaultdict(list)
    for a in [ad for ad in shown if ad.clicked is not None]:
        for b in shown:
            t, earlier = max(a.clicked, b.shown), min(a.requested, b.requested)
            if b.clicked is not None and b.clicked <= t:
                continue
            if rules.pairing == "on_click" and b.shown > a.clicked:
                continue
            sides = (a.user_id, (a.request_id, a.ad_id), (b.request_id, b.ad_id))
            if a.request_id == b.request_id:
                if t - earlier <= rules.session_window_ms:
                    pairs.append(Pair(t, "session_pair", *sides, 1.0))
            elif t - earlier < rules.pseudo_window_ms:
                gap = abs(a.requested - b.requested)
                weight = min(math.log(rules.pseudo_window_ms / gap), 1.0) if gap else 1.0
                callback, partner = (("engagement", a), b) if b.shown <= a.clicked else (("impression", b), a)
                rank = (partner.requested, *partner.fingerprints)
                formed_by[callback].append((rank, Pair(t, "pseudo_pair", *sides, round(weight, 9))))
    for candidates in formed_by.values():
        pairs += [pair for _, pair in sorted(candidates, reverse=True)[: rules.max_pseudo_pairs]]
    return pairs


def _ids(event, ad):
    return str(event["user_id"]), str(event["request_id"]), str(ad["ad_id"])


def _as_callback(ad):
    return {"user_id": ad.user_id, "request_id": ad.request_id, "ad_id": ad.ad_id, "timestamp": ad.requested}


def _rows(events, stream):
    texts = RawRecords.of([json.dumps(event).encode() for event in events])
    return [row for part in parse(texts, stream, FOREVER) for row in part.events.rows]
