"""Simulates feed traffic whose true click probabilities are known.

`users` and `ads` populate a `world`. `traffic` draws the requests and their candidates, `serving` picks the ads to
send, `audience` decides how people react, and `callbacks` what their clients report. `market` holds those together, and
lets an auction pick the ads instead. `lines` encodes events as JSON, `stream` puts them in time order, and `folder`
writes them out with a `summary`.
"""

from pipeline.evaluation.simulator.stream import START_MS, WEEK_MS, Slice, simulate
from pipeline.evaluation.simulator.world import World

__all__ = ["START_MS", "WEEK_MS", "Slice", "World", "simulate"]
