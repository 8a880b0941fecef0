"""The ingest role's work beside its tasks."""

import asyncio
from unittest.mock import MagicMock

import numpy as np
import pytest

from pipeline.agents import heartbeats
from pipeline.config.settings import Settings
from pipeline.join.progress import ProgressTracker
from pipeline.runtime.feeds import Feed
from pipeline.times import HOUR_MS, NEVER, now_ms


def test_a_fault_in_watching_other_workers_stops_the_role(monkeypatch):
    monkeypatch.setattr(heartbeats, "producer", MagicMock())
    monkeypatch.setattr(heartbeats, "Cluster", MagicMock(side_effect=MemoryError))
    with pytest.raises(MemoryError):
        asyncio.run(asyncio.wait_for(heartbeats.Heartbeats(Settings()).run(asyncio.Event()), 10))


def test_only_a_partition_that_was_being_read_is_taken_to_have_been_passed_by_the_watermark():
    """Otherwise the backlog of one that is taken over would seem to be history, and start an epoch."""
    beats, now = heartbeats.Heartbeats(Settings()), now_ms()
    beats._producer = MagicMock()
    feeds = [Feed((f"topic{stream}", 0), 1, 0) for stream in range(3)]
    times_ms = [now, now - HOUR_MS, now - HOUR_MS]
    sources = [ProgressTracker(stream, 0, 0, at, at, at, at) for stream, at in enumerate(times_ms)]
    feeds[1].caught_up, feeds[2].caught_up = (0, now), (0, now - HOUR_MS // 2)
    reports = [heartbeats.CommittedProgress(*each, NEVER) for each in zip(feeds, sources, strict=True)]
    beats.report(reports, np.ones(3, np.int64), 1)
    beats._send()
    assert beats.watermark_for(feeds[1], sources[1]) == now
    assert beats.watermark_for(feeds[2], sources[2]) == NEVER
    assert beats.watermark_for(Feed(feeds[1].tp, 1, 0), sources[1]) == NEVER
