"""Logs with a row per impression and no user, as `pctr import` gives them."""

import numpy as np

from pipeline.times import DAY_MS
from tools.quality.events import Log, draw_clicks, zipf

_CARDINALITIES = (2, 3, 4, 5, 7, 8, 10, 12, 20, 25, 40, 60, 100, 200, 300, 500, 1000, 3000, 10_000, 50_000)
_AMOUNTS, _INTERACTIONS, _TRAITS, _ADS = 4, 12, 3, 400


def table(seed, rows=100_000, *, rate=0.17, span_ms=7 * DAY_MS, tick_ms=1, drift=False, format_code="c{}".format):
    """26 columns of categories, of which 6 follow from others and a third do nothing, and 4 of amounts.

    Twelve pairs of columns interact. With `drift`, half of the columns take new effects in the middle of the log.
    """
    rng, log = np.random.default_rng(seed), Log()
    times_ms = np.sort(rng.uniform(0, span_ms, rows)) // tick_ms * tick_ms
    sizes = [_ADS, *_CARDINALITIES]
    columns = [rng.choice(size, rows, p=zipf(size, 1.1)) for size in sizes]
    for parent in (0, 0, 0, 14, 16, 17):
        sizes.append(int(rng.integers(5, 40)))
        columns.append(rng.integers(sizes[-1], size=sizes[parent])[columns[parent]])

    log_odds = np.zeros(rows)
    for number, (size, column) in enumerate(zip(sizes, columns, strict=True)):
        before, after = rng.normal(0, rng.choice([0, 0.15, 0.35]) if number else 0.35, (2, size))
        log_odds += np.where((times_ms > span_ms / 2) & (drift and number % 2 == 0), after[column], before[column])
    for _ in range(_INTERACTIONS):
        first, second = (
            rng.normal(size=(sizes[number], _TRAITS))[columns[number]]
            for number in rng.choice(len(columns), 2, replace=False)
        )
        log_odds += 0.2 * (first * second).sum(axis=1) / np.sqrt(_TRAITS)
    amounts = rng.lognormal(rng.uniform(0, 5, _AMOUNTS), 1.5, (rows, _AMOUNTS)).astype(np.int64)
    log_odds += np.log1p(amounts) @ rng.normal(0, 0.15, _AMOUNTS)

    delays_ms = draw_clicks(rng, log_odds, rate)
    for row, ((ad, *codes), counts) in enumerate(zip(np.column_stack(columns).tolist(), amounts.tolist(), strict=True)):
        features = {f"c{number}": format_code(code) for number, code in enumerate(codes)}
        features |= {f"n{number}": count for number, count in enumerate(counts)}
        log.show(f"u{row}", times_ms[row], [{"ad_id": f"a{ad}", "features": features}], [delays_ms[row]])
    return log
