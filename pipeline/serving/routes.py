"""The routes that an ad server calls."""

import gc
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from aiohttp import web

from pipeline.config.settings import Settings
from pipeline.errors import KafkaTrouble, PctrError
from pipeline.scoring.auction import Auctioneer
from pipeline.scoring.event_checks import TooManyCallbacks, check_callbacks
from pipeline.scoring.scores import BadRequest, UnknownModel, score_one
from pipeline.serving.bodies import body_of
from pipeline.serving.event_writer import EventWriter, TopicNotWritable
from pipeline.serving.metrics import AUCTIONS
from pipeline.serving.middleware import answer, refusal
from pipeline.serving.models import ModelFollower, NotFollowing
from pipeline.system.background import Background
from pipeline.times import now_ms
from pipeline.types.events import ENGAGEMENTS, IMPRESSIONS, REQUESTS

_WARM_UP = b'{"user_id": "u", "ads": [{"ad_id": "a", "bid": 2}, {"ad_id": "b", "bid": 1}]}'


class _NotReady(PctrError):
    pass


_STATUSES = {
    BadRequest: 400,
    TopicNotWritable: 403,
    UnknownModel: 404,
    TooManyCallbacks: 413,
    _NotReady: 503,
    NotFollowing: 503,
}


class Calls:
    """Answers the calls that need a model or write events."""

    def __init__(self, settings: Settings, serving: ModelFollower, events: EventWriter) -> None:
        self._settings, self._serving, self._events = settings, serving, events
        self._auctioneer, self._is_warm = Auctioneer(settings), False
        Background("warm-up", self._warm_up).start()

    def routes(self) -> list[web.RouteDef]:
        return [
            _route("POST", "/v1/score", self._score),
            _route("POST", "/v1/auction", self._auction),
            _route("POST", "/v1/impressions", partial(self._callbacks, IMPRESSIONS)),
            _route("POST", "/v1/engagements", partial(self._callbacks, ENGAGEMENTS)),
            _route("GET", "/readyz", self._ready),
        ]

    async def _score(self, body: bytes) -> dict[str, Any]:
        self._require_ready()
        with self._serving.current() as models:
            return score_one(models, body)

    async def _auction(self, body: bytes) -> dict[str, Any]:
        self._require_ready()
        with self._serving.current() as models:
            outcome = self._auctioneer.run(models, body, now_ms())
        await self._events.write(REQUESTS, [outcome.event])
        # With no arms in the settings the arm is the caller's own text, of which there may be no end.
        arm = outcome.answer["arm"] if outcome.answer["arm"] in self._settings.arms else ""
        AUCTIONS.labels(arm, "filled" if outcome.answer["winners"] else "empty").inc()
        return outcome.answer

    async def _callbacks(self, stream: int, body: bytes) -> dict[str, Any]:
        lines = check_callbacks(body, stream, now_ms()).lines
        await self._events.write(stream, lines)
        return {"accepted": len(lines)}

    async def _ready(self, _: bytes) -> dict[str, Any]:
        self._require_ready()
        with self._serving.current():
            return {"status": "ready", "version": self._serving.version}

    def _require_ready(self) -> None:
        if not (self._is_warm and self._serving.ready.is_set()):
            raise _NotReady("the newest model version has not been loaded yet.")

    def _warm_up(self) -> None:
        """Holds one auction, so that no caller waits for a kernel to load."""
        self._serving.ready.wait()
        with suppress(UnknownModel), self._serving.current() as models:
            self._auctioneer.run(models, _WARM_UP, now_ms())
        # A full collection would stop every call while it walked what numba has just loaded.
        gc.freeze()
        self._is_warm = True


def _route(method: str, path: str, reply: Callable[[bytes], Awaitable[dict[str, Any]]]) -> web.RouteDef:
    async def handle(request: web.Request) -> web.Response:
        try:
            return answer(await reply(await body_of(request)))
        except tuple(_STATUSES) as error:
            return refusal(_STATUSES[type(error)], str(error))
        except KafkaTrouble as error:
            return refusal(503, f"the write to Kafka was not confirmed, and is safe to repeat. {error}")

    return web.route(method, path, handle)
