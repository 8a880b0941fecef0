"""Synthetic timeline traffic whose true click probabilities are known.

`users` and `ads` populate a `world`. `traffic` says who asks and with which candidates, `serving` picks what is sent,
and `audience` says how people respond. `lines` spells all that as JSON, `stream` puts it in order of time, and
`folder` writes it out with its `summary`.
"""

from pipeline.evaluation.simulator.stream import START_MS, WEEK_MS, Slice, simulate
from pipeline.evaluation.simulator.world import World

__all__ = ["START_MS", "WEEK_MS", "Slice", "World", "simulate"]
