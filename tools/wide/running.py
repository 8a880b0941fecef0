"""A worker with every role, when it has little to do, and its HTTP routes."""

import itertools
import time
from contextlib import closing
from functools import partial
from http.client import HTTPConnection

import orjson

from pipeline import Scorer
from pipeline.system.processes import LOOPBACK, free_port
from pipeline.times import now_ms
from tools.measuring import cpu_s
from tools.steady import cores_at, trained_worker
from tools.wide.calls import samples, time_calls
from tools.workbench import verdict

_SECONDS = 8
_IDLE_TARGET = 0.1
_PAGES = "/healthz", "/readyz", "/metrics", "/", "/v1/status", "/openapi.json"


def worker(bench):
    port, requests = free_port(), samples(bench)
    with trained_worker(bench, None, "--port", port) as (running, settings):
        idle = cores_at(running, settings, 0, _SECONDS)
        print(f"Under {_IDLE_TARGET:.0%} when idle is {verdict(idle < _IDLE_TARGET)}")
        cores_at(running, settings, 10, _SECONDS)
        started = time.monotonic()
        Scorer.follow(settings).close()
        print(f"Scorer.follow() and close(): {time.monotonic() - started:.2f} s on the wall")
        _routes(port, running.roles()["http"], requests)
    print("With 64 partitions:")
    with trained_worker(bench, 64) as (running, settings):
        for events_per_s in 0, 10:
            cores_at(running, settings, events_per_s, _SECONDS)


def _routes(port, process, requests):
    """CPU time is that of the HTTP process."""
    numbers, timed = itertools.count(), partial(time_calls, cpu_s=partial(cpu_s, process))
    with closing(HTTPConnection(LOOPBACK, port)) as connection:

        def ask(path, event):
            body = event and orjson.dumps(event | {"request_id": f"call{next(numbers)}", "timestamp": now_ms()})
            connection.request("POST" if body else "GET", path, body, {"Content-Type": "application/json"})
            answer = connection.getresponse()
            said = answer.read()
            assert answer.status < 300, (path, answer.status, said)

        for path in _PAGES:
            timed(f"GET {path}", partial(ask, path), [None])
        for path, (shape, some) in itertools.product(("/v1/score", "/v1/auction"), requests.items()):
            timed(f"POST {path}, {shape}", partial(ask, path), some)
        for path in "/v1/impressions", "/v1/engagements":
            timed(f"POST {path}", partial(ask, path), [{"user_id": "u1", "ad_id": "a1"}])
