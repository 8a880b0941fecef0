"""All that Kafka can say of the pipeline: its status, its pins, and the monitor's figures."""

from collections import defaultdict
from contextlib import ExitStack, closing
from typing import Any

from pipeline.config.settings import Settings
from pipeline.kafka.clients import Offsets
from pipeline.kafka.quality import QualityReader
from pipeline.kafka.releases import read_pins
from pipeline.kafka.topics import TopicNames
from pipeline.ops.health import assess
from pipeline.ops.status import Status
from pipeline.times import MINUTE_MS

_SPAN = "2h"
"""Long enough to measure, and short enough to show a fault."""
_SETTLING_MS = 10 * MINUTE_MS
"""Ads newer than this still wait for many of their clicks."""
_CONSTANT_NRIG = 1e-4
"""The prior predicts a constant, for the whole of a backfill. Only what comes after that says how the model does."""


class FullStatus:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pins: dict[str, int] = {}
        self._pins_end: Offsets = {}
        with ExitStack() as stack:
            self._status = stack.enter_context(closing(Status(settings)))
            self._quality = stack.enter_context(closing(QualityReader(settings)))
            self._resources = stack.pop_all()

    def close(self) -> None:
        self._resources.close()

    def now(self) -> dict[str, Any]:
        cluster = self._status.cluster
        if (end := cluster.end_offsets([TopicNames.of(self._settings).releases])) != self._pins_end:
            self._pins, self._pins_end = read_pins(self._settings, cluster), end
        status = self._status.now()
        return status | {"pins": self._pins, "monitor": recent_figures(self._quality.now(_SPAN), status["models"])}

    def history(self, span: str | None) -> dict[str, Any]:
        return self._quality.now(span)


def read_full_status(settings: Settings) -> dict[str, Any]:
    """What `pctr status --json` prints."""
    with closing(FullStatus(settings)) as reader:
        status = reader.now()
    status |= {"now_ms": status["read_ms"], "kafka_error": None}
    return {"health": assess(status), **status}


def recent_figures(history: dict[str, Any], manifests: dict[str, Any]) -> dict[str, Any]:
    """Its totals, and for each model the clicks that were predicted and seen, on ads that have had time for them."""
    settled: dict[str, dict[str, float]] = defaultdict(lambda: {"predicted": 0.0, "clicks": 0})
    # Up to the end of an outage it is the clicks that were wrong, and not the model.
    outages_ms = {model: manifest["standing"].get("outage_ms", 0) for model, manifest in manifests.items()}
    # The monitor counts the first events before the join's clock has started, and until then none has settled.
    settled_ms = (history["clock_ms"] or 0) - _SETTLING_MS
    for bucket in history["series"]:
        if bucket["time_ms"] + history["bucket_ms"] <= settled_ms:
            for model, quality in bucket["models"].items():
                settled[model]["predicted"] += quality["predicted"]
                settled[model]["clicks"] += quality["clicks"]
                is_constant = quality["nrig"] is not None and abs(quality["nrig"]) < _CONSTANT_NRIG
                if is_constant or bucket["time_ms"] < outages_ms.get(model, 0):
                    del settled[model]
    return {name: history[name] for name in ("span", "clock_ms", "total", "models", "arms")} | {
        "settled": dict(settled)
    }
