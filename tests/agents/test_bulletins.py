"""The ingest role's work beside its tasks."""

import asyncio
from unittest.mock import MagicMock

import pytest

from pipeline.agents import bulletins
from pipeline.settings import Settings


def test_a_fault_in_watching_other_workers_stops_the_role(monkeypatch):
    monkeypatch.setattr(bulletins, "producer", MagicMock())
    monkeypatch.setattr(bulletins, "Cluster", MagicMock(side_effect=MemoryError))
    with pytest.raises(MemoryError):
        asyncio.run(asyncio.wait_for(bulletins.Bulletins(Settings()).run(asyncio.Event()), 10))
