"""Makes up the status of a pipeline, and serves the dashboard's routes over it, with no broker."""

import asyncio
import copy
import json
import math
import socket
import threading
from collections import Counter
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path

import msgspec

from pipeline.config.settings import ROLES, Settings
from pipeline.errors import KafkaTrouble
from pipeline.monitor.time_series import SPANS
from pipeline.ops.routes import routes_of
from pipeline.ops.status import monitor_status
from pipeline.ops.status_cache import StatusCache
from pipeline.ops.status_types import CheckpointStatus, KafkaStatus, MonitorHistory, ServingStatus
from pipeline.serving.connections import accepting
from pipeline.serving.middleware import guarded
from pipeline.times import HOUR_MS, MINUTE_MS, SECOND_MS, now_ms
from pipeline.types.counts import summarise

UNREACHABLE = "Cannot connect to Kafka at 127.0.0.1:9092: it is unreachable."
_MANIFEST = json.loads((Path(__file__).parents[1] / "formats/v1/manifest.json").read_bytes())


def quality(shown, clicks, calibration=1.0, nrig=0.06):
    figures = {"nrig": nrig, "rig": nrig, "auc": 0.6 + nrig, "log_loss": 0.13, "calibration": calibration}
    figures = figures if clicks else dict.fromkeys(figures)
    return figures | {"shown": shown, "clicks": clicks, "predicted": calibration * clicks}


def traffic(requests, clicks):
    ratios = {"ctr": clicks / requests, "rpmq": 500 * clicks / requests} if requests else {"ctr": None, "rpmq": None}
    sums = {"requests": requests, "ads": 2 * requests, "impressions": requests, "clicks": clicks, "revenue": clicks / 2}
    return sums | ratios | {"ads_per_request": 2.0 if requests else None, "served": quality(requests, clicks)}


def history(arms=("control", "trial"), buckets=120, calibration=1.0):
    def figures(size, wave=0.0):
        size *= bool(buckets)
        return {
            "total": traffic(1000 * size * len(arms), 30 * size * len(arms)) | {"left_out": 0, "unscored": 0},
            "models": {"default": quality(1000 * size, 30 * size, calibration, 0.06 + wave / 100)} if size else {},
            "arms": {
                arm: traffic(1000 * size, (30 + 3 * n + round(3 * wave)) * size) for n, arm in enumerate(arms) if size
            },
        }

    end_ms = now_ms() // MINUTE_MS * MINUTE_MS
    series = [{"time_ms": end_ms - n * MINUTE_MS, **figures(1, math.sin(n / 9))} for n in range(buckets, 0, -1)]
    frame = {"span": "2h", "spans": list(SPANS), "bucket_ms": MINUTE_MS, "clock_ms": end_ms if buckets else None}
    totals = figures(buckets)
    for arm in totals["arms"].values():
        arm["models"] = {}
    for each in (
        totals["total"]["served"],
        *totals["models"].values(),
        *(arm["served"] for arm in totals["arms"].values()),
    ):
        each["reliability"] = []
    return frame | totals | {"series": series}


class Pipeline:
    """Stands in for Kafka and for the scorer. It is healthy until a test changes `status`, `served` or `figures`."""

    def __init__(self, *, is_empty=False):
        now = now_ms()
        counts = Counter({"requests.read": 90_000, "requests.used": 89_990, "requests.rejected": 10})
        counts.update({"impressions.read": 120_000, "impressions.used": 117_000, "impressions.duplicate": 2000})
        counts.update({"engagements.read": 5000, "engagements.used": 3600, "engagements.ignored": 1400})
        counts.update({"ignored_kinds.dismiss": 1400, "instances.negative": 117_000, "instances.positive": 3600})
        summary = summarise(Counter() if is_empty else counts, live=True)
        manifest = _MANIFEST | {"model": "default", "version": 412, "event_time": now, "published_ms": now}
        manifest |= {
            "held": None,
            "last_good": None,
            "standing": {},
            "counts": summary["instances"],
            "metrics": quality(1000, 30),
        }
        clock = {"release_ms": now - SECOND_MS, "expiry_ms": now - 9 * HOUR_MS, "last_event_ms": now}
        version, published_ms = (0, None) if is_empty else (412, now)
        self.status = {
            "read_ms": now,
            "lag": dict.fromkeys(ROLES, 0),
            "processes": {role: {"wait_ms": 0, "committed_ms": now, "is_gone": False} for role in ROLES},
            "behind": {},
            "clock": dict.fromkeys(clock) if is_empty else clock,
            **summary,
            "rejected_reasons": {} if is_empty else {"requests": {"missing:user_id": 7, "not_json": 3}},
            "predictions": 0 if is_empty else 89_990,
            "lost": {},
            "resets": {},
            "recent": {"events": copy.deepcopy(summary["events"]), "rejected_reasons": {}, "lost": 0, "resets": 0},
            "models": {} if is_empty else {"default": manifest},
            "retraining": [],
            "pins": {},
        }
        self.served = {"version": version, "newest": version, "pinned": None, "held": None, "answered_ms": None}
        self.served |= {"published_ms": published_ms, "newest_published_ms": published_ms}
        self.figures = history(buckets=0 if is_empty else 120)
        self.is_down, self.answers = False, threading.Event()
        self.answers.set()
        self.readings, self.closings, self.spans = 0, 0, []

    def read(self):
        self.readings += 1
        self.answers.wait(60)
        if self.is_down:
            raise KafkaTrouble(UNREACHABLE)
        status = msgspec.convert(self.status, CheckpointStatus)
        monitor = monitor_status(msgspec.convert(self.figures, MonitorHistory), status.models)
        return KafkaStatus(**msgspec.structs.asdict(status), pins=dict(self.status["pins"]), monitor=monitor)

    def history(self, span):
        self.spans.append(span)
        return msgspec.convert(self.figures | {"span": span or "2h"}, MonitorHistory)

    def close(self):
        self.closings += 1

    def cache(self):
        return StatusCache(lambda: self, lambda: {"default": ServingStatus(**self.served)})

    def report(self):
        """Returns the first report that has a verdict."""

        async def first():
            cache = self.cache()
            while (report := await cache.report()).health.verdict == "unknown":
                await asyncio.sleep(0.01)
            return report

        return asyncio.run(first())


@contextmanager
def watched(pipeline, settings=None):
    """Serves the pipeline's dashboard, and yields its address."""
    settings, loop, stack = settings or Settings(), asyncio.new_event_loop(), AsyncExitStack()
    app = guarded(settings.http, routes_of(settings, pipeline.cache()))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            asyncio.run_coroutine_threadsafe(stack.enter_async_context(accepting(app, listener, 0.1)), loop).result()
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            finally:
                pipeline.answers.set()
                asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
