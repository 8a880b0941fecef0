"""The routes that an ad server calls."""

from aiohttp import web

from pipeline.adapters.http import answer, body_of, refusal
from pipeline.adapters.serving import Serving
from pipeline.stages.score import BadRequest, UnknownModel, score_one

_NOT_READY = "the newest model version has not been loaded yet."


class Calls:
    def __init__(self, serving: Serving) -> None:
        self._serving = serving

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/v1/score", self._score), web.get("/readyz", self._ready)]

    async def _score(self, request: web.Request) -> web.Response:
        body = await body_of(request)
        if not self._serving.ready.is_set():
            return refusal(503, _NOT_READY)
        try:
            with self._serving.held_by("http") as models:
                return answer(score_one(models, body))
        except BadRequest as error:
            return refusal(400, str(error))
        except UnknownModel as error:
            return refusal(404, str(error))

    async def _ready(self, _: web.Request) -> web.Response:
        if not self._serving.ready.is_set():
            return refusal(503, _NOT_READY)
        return answer({"status": "ready", "version": self._serving.version})
