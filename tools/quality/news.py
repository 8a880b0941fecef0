"""A news feed: long lists shown at once, to mostly new readers, of items that go stale in hours."""

import numpy as np

from pipeline.times import DAY_MS, HOUR_MS
from tools.quality.events import Log, click_delays, draw_clicks, zipf

_SPAN_MS = 6 * DAY_MS
_ITEMS, _SECTIONS, _SUBSECTIONS, _WORDS, _READERS = 3000, 15, 120, 6000, 20_000


def news(seed, requests=5000, *, clicked_lists_only=False):
    """With `clicked_lists_only`, every list has a click however short it is, as in public logs of news."""
    rng, log = np.random.default_rng(seed), Log()
    section_of = rng.choice(_SECTIONS, _SUBSECTIONS, p=zipf(_SECTIONS))
    subsection = rng.choice(_SUBSECTIONS, _ITEMS, p=zipf(_SUBSECTIONS, 0.8))
    section = section_of[subsection]
    # Half of a title is common words, and half is its subsection's own.
    common = rng.choice(_WORDS, (_ITEMS, 5), p=zipf(_WORDS))
    titles = np.hstack([common, _WORDS + 40 * subsection[:, None] + rng.choice(40, (_ITEMS, 5), p=zipf(40, 0.7))])
    texts = [" ".join(f"w{word}" for word in title) for title in titles]
    appeal = (
        rng.normal(0, 0.25, _SECTIONS)[section]
        + rng.normal(0, 0.25, _SUBSECTIONS)[subsection]
        + rng.normal(0, 0.08, titles.max() + 1)[titles].sum(axis=1)
        + rng.normal(0, 0.5, _ITEMS)
    )
    born_ms, life_ms = rng.uniform(-DAY_MS, _SPAN_MS, _ITEMS), rng.lognormal(np.log(6 * HOUR_MS), 0.5, _ITEMS)
    promotion = rng.lognormal(0.3 * appeal, 1.3)
    taste = rng.normal(0, 0.6, (_READERS, _SECTIONS))[:, section_of] + rng.normal(0, 0.5, (_READERS, _SUBSECTIONS))
    eagerness = rng.normal(0, 0.4, _READERS)

    lists, log_odds = [], []
    for at_ms in np.sort(rng.uniform(0, _SPAN_MS, requests)):
        reader, length = rng.integers(_READERS), int(np.clip(rng.lognormal(3.15, 1.0), 2, 300))
        age = (at_ms - born_ms) / life_ms
        rank = np.where(age > 0, np.log(promotion) - age + rng.gumbel(size=_ITEMS), -np.inf)
        items = rng.permutation(np.argpartition(-rank, length)[:length])
        lists.append((at_ms, reader, items))
        log_odds.append(appeal[items] + taste[reader, subsection[items]] + eagerness[reader] - np.log1p(age[items]))
    if clicked_lists_only:
        delays = [click_delays(rng, _choose(rng, odds)) for odds in log_odds]
    else:
        ends = np.cumsum([len(odds) for odds in log_odds])
        delays = np.split(draw_clicks(rng, np.concatenate(log_odds), 0.04), ends[:-1])

    for (at_ms, reader, items), delays_ms in zip(lists, delays, strict=True):
        own = np.random.default_rng([seed, reader])
        read = np.argsort(-taste[reader, subsection] - own.gumbel(size=_ITEMS))[: own.integers(0, 16)]
        interests = sorted({f"s{number}" for number in section[read]} | {f"t{number}" for number in subsection[read]})
        ads = [
            {"ad_id": f"n{item}", "text": texts[item], "topics": [f"s{section[item]}", f"t{subsection[item]}"]}
            for item in items
        ]
        posts = [texts[item] for item in read[:5]]
        log.show(f"u{reader}", at_ms, ads, delays_ms, user={"interests": interests}, context={"posts": posts})
    return log


def _choose(rng, log_odds):
    """Marks one item as clicked, and a few more in a long list."""
    order = np.argsort(-log_odds - rng.gumbel(size=len(log_odds)))
    return np.isin(np.arange(len(order)), order[: 1 + rng.poisson(len(order) / 80)])
