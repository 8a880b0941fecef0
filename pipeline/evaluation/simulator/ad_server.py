"""An ad server for simulated users: it calls a worker's auction for each request, and passes on their callbacks."""

import asyncio
import logging
from collections.abc import Sequence
from itertools import batched
from typing import Any

import aiohttp
import numpy as np
import orjson

from pipeline.errors import PctrError
from pipeline.evaluation.simulator.lines import ENGAGEMENTS, IMPRESSIONS
from pipeline.evaluation.simulator.market import Market
from pipeline.evaluation.simulator.serving import Served
from pipeline.evaluation.simulator.traffic import Requests

log = logging.getLogger(__name__)

_CONNECTIONS = 64
"""Each call waits for Kafka, so making one at a time would be slow."""
_CALLBACKS_PER_CALL = 500
_TIMEOUT_S = 15.0


class AdServer:
    def __init__(self, url: str, market: Market) -> None:
        self._market, self._runner = market, asyncio.Runner()
        self._session = self._runner.run(_open_session(url))
        self._lost = 0

    def close(self) -> None:
        self._runner.run(self._session.close())
        self._runner.close()

    def serve(self, block: Requests) -> None:
        """Sends these requests, and then all the callbacks that are due by their end."""
        answers = self._post_all([("/v1/auction", body) for body in self._market.calls(block)])
        won = [
            (request, int(winner["ad_id"].removeprefix("a")), winner["position"])
            for request, answer in enumerate(answers)
            for winner in answer.get("winners", ())
        ]
        self._market.show(block, Served(*np.array(won, np.int64).reshape(-1, 3).T))
        due = self._market.callbacks_before(block.end_ms)
        for stream in IMPRESSIONS, ENGAGEMENTS:
            lines = [line for _, kind, _, line in due if kind == stream]
            lists = batched(lines, _CALLBACKS_PER_CALL, strict=False)
            self._post_all([(f"/v1/{stream}", b"[%b]" % b",".join(some)) for some in lists])

    def _post_all(self, calls: Sequence[tuple[str, bytes]]) -> list[dict[str, Any]]:
        async def post_all() -> list[dict[str, Any]]:
            return await asyncio.gather(*(self._post(path, body) for path, body in calls))

        lost_before = self._lost
        answers = self._runner.run(post_all())
        if self._lost > lost_before:
            log.warning("The worker could not take %d of %d simulated calls.", self._lost - lost_before, len(calls))
        return answers

    async def _post(self, path: str, body: bytes) -> dict[str, Any]:
        """Returns an empty answer if the worker is unavailable, since a feed does not wait for its ads."""
        try:
            async with self._session.post(path, data=body) as response:
                status, text = response.status, await response.read()
        except aiohttp.ClientError, TimeoutError:
            status, text = 503, b""
        if status == 503:
            self._lost += 1
            return {}
        if status != 200:
            raise PctrError(f"POST {path} answered {status}: {text.decode(errors='replace')}")
        answer: dict[str, Any] = orjson.loads(text)
        return answer


async def _open_session(url: str) -> aiohttp.ClientSession:
    """This is a coroutine because a session must be created while its event loop runs."""
    connector, timeout = aiohttp.TCPConnector(limit=_CONNECTIONS), aiohttp.ClientTimeout(total=_TIMEOUT_S)
    return aiohttp.ClientSession(url, connector=connector, timeout=timeout)
