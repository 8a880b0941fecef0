"""Events told as a story, and the instances to expect of it. A time is like "9s", "-2s" or milliseconds."""

from pipeline.times import Duration
from pipeline.types.events import ENGAGEMENTS, IMPRESSIONS, REQUESTS
from tests.support.driver import EPOCH_MS, Topology, expected, replayed, settings_with
from tests.support.oracle import Pair, Single


class Timeline:
    """Whatever it answers, the live steps, a replay and the oracle agree on."""

    def __init__(self):
        self.log, self.settings = [], settings_with()

    def set(self, **join):
        self.settings = settings_with(**join)
        return self

    def request(self, request_id, ad_ids, *, at, user="u1", **fields):
        return self._add(REQUESTS, user, request_id, at, ads=[{"ad_id": ad_id} for ad_id in ad_ids], **fields)

    def impression(self, request_id, ad_id, *, at, user="u1"):
        return self._add(IMPRESSIONS, user, request_id, at, ad_id=ad_id)

    def click(self, request_id, ad_id, *, at, user="u1", **fields):
        return self._add(ENGAGEMENTS, user, request_id, at, ad_id=ad_id, **fields)

    def shown(self, request_id, ad_id, *, at, user="u1"):
        """A request for one ad, and its impression at the same instant."""
        return self.request(request_id, [ad_id], at=at, user=user).impression(request_id, ad_id, at=at, user=user)

    def instances(self):
        """In the order that they are learned."""
        return self._run().in_learning_order

    def pairs(self):
        return sorted(instance for instance in self.instances() if isinstance(instance, Pair))

    def counts(self, stream):
        """The counts that its events end in, leaving out zeros."""
        return {name: count for name, count in self._run().joined.events[stream].items() if count and name != "read"}

    def _run(self):
        replay, live = replayed(self.settings, self.log), Topology(self.settings, user_partitions=2)
        live.settle(self.log)
        assert live.joined() == replay.joined == expected(self.settings, self.log)
        return replay

    def _add(self, stream, user, request_id, at, **fields):
        self.log.append((stream, {"user_id": user, "request_id": request_id, "timestamp": instant(at), **fields}))
        return self


def instant(at):
    if isinstance(at, str):
        at = -Duration.parse(at[1:]) if at.startswith("-") else Duration.parse(at)
    return EPOCH_MS + at


def negative(request_id, ad_id, *, at, user="u1"):
    return Single(instant(at), "negative", user, request_id, ad_id)


def positive(request_id, ad_id, *, at, user="u1"):
    return Single(instant(at), "positive", user, request_id, ad_id)


def session_pair(request_id, clicked, skipped, *, at, user="u1"):
    return Pair(instant(at), "session_pair", user, (request_id, clicked), (request_id, skipped), 1.0)


def pseudo_pair(clicked, skipped, *, at, weight=1.0, user="u1"):
    """Each side is a (request_id, ad_id)."""
    return Pair(instant(at), "pseudo_pair", user, clicked, skipped, round(weight, 9))
