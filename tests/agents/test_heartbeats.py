"""The ingest role's work beside its tasks."""

import asyncio
from unittest.mock import MagicMock

import pytest

from pipeline.agents import heartbeats
from pipeline.config.settings import Settings


def test_a_fault_in_watching_other_workers_stops_the_role(monkeypatch):
    monkeypatch.setattr(heartbeats, "producer", MagicMock())
    monkeypatch.setattr(heartbeats, "Cluster", MagicMock(side_effect=MemoryError))
    with pytest.raises(MemoryError):
        asyncio.run(asyncio.wait_for(heartbeats.Heartbeats(Settings()).run(asyncio.Event()), 10))
