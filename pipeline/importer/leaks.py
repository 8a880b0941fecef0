"""Detects label leakage: a column that was filled in after the click, and so gives the label away."""

import math
import re

from pipeline.storage.duck import Database

_NEARLY_ALL = 0.98
_CHANCE = 1e-4
"""In a small table, a sound column can separate the clicks by luck. A leak must be less likely than this."""
_SUSPECT_NAME = re.compile(r"click|conver[st]|dwell|engag|label")


def find_leak(database: Database, name: str) -> str | None:
    """Says how the column in the table `tally` gives the label away, or returns None if it does not."""
    number = "try_cast(replace(value, ',', '.') AS DOUBLE)"
    rows, clicks, values, mixed, *splits = database.row(f"""
        WITH unclicked AS (
            SELECT first(value ORDER BY shown - clicks DESC, value) AS usual,
                min({number}) AS low, max({number}) AS high
            FROM tally WHERE shown > clicks)
        SELECT sum(shown), sum(clicks), count(*), count(*) FILTER (clicks > 0 AND clicks < shown),
            {_split("value IS NOT NULL")}, {_split("value IS NULL")}, {_split("value IS DISTINCT FROM usual")},
            {_split(f"{number} > high")}, {_split(f"{number} < low")}
        FROM tally, unclicked""")
    if clicks in (0, rows):
        return None
    filled, empty, unusual, above, below = splits
    suspect = bool(_SUSPECT_NAME.search(name))

    def only_clicks(shown: int, hits: int) -> bool:
        log_chance = _log_choose(shown, hits) + _log_choose(clicks, hits) - _log_choose(rows, hits)
        return hits >= max(_NEARLY_ALL * shown, 1) and (suspect or (hits > 1 and log_chance < math.log(_CHANCE)))

    if only_clicks(*filled):
        return "it is filled only in clicked rows"
    if only_clicks(*empty):
        return "it is empty only in clicked rows"
    if only_clicks(*unusual):
        return "it has one value in unclicked rows, and others only in clicked rows"
    # The extreme values of a sound score can be all clicks too, so a threshold has to catch nearly every click.
    if any(hits >= _NEARLY_ALL * clicks and only_clicks(shown, hits) for shown, hits in (above, below)):
        return "a threshold on it parts the clicked rows from the rest"
    # Of all the ways to place the clicks, at most 2**values leave each value wholly clicked or wholly unclicked.
    if not mixed and values * math.log(2) - _log_choose(rows, clicks) < math.log(_CHANCE):
        return "each of its values is either always clicked or never"
    return None


def _split(condition: str) -> str:
    return f"[coalesce(sum(shown) FILTER ({condition}), 0), coalesce(sum(clicks) FILTER ({condition}), 0)]"


def _log_choose(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)
