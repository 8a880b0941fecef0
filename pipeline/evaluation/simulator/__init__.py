"""Synthetic timeline traffic whose true click probabilities are known.

`users` and `ads` populate a `world`. `traffic` says who asks and with which candidates, `serving` picks what is sent,
and `audience` says how people respond. `market` holds those together, and lets an auction do the picking instead.
`lines` spells events as JSON, `stream` puts them in order of time, and `folder` writes them out with a `summary`.
"""

from pipeline.evaluation.simulator.stream import START_MS, WEEK_MS, Slice, simulate
from pipeline.evaluation.simulator.world import World

__all__ = ["START_MS", "WEEK_MS", "Slice", "World", "simulate"]
