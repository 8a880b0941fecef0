import numpy as np

from pipeline.join.ring_cache import RingCache


def test_what_it_finds_is_what_was_put_and_the_newest_is_found():
    chance, ring, runs = np.random.default_rng(1), RingCache(500, 64), {}
    for _ in range(300):
        keys = chance.choice(1000, chance.integers(1, 30), replace=False)
        keys = keys[~np.isin(keys, list(runs))]
        sizes = chance.integers(1, 25, len(keys))
        words, starts = chance.integers(0, 2**62, sizes.sum()), np.cumsum(sizes) - sizes
        ring.add(words, keys, starts)
        runs |= {key: words[start : start + size] for key, start, size in zip(keys, starts, sizes, strict=True)}

        is_kept, places = ring.find(np.arange(1000))
        for key in np.flatnonzero(is_kept):
            assert np.array_equal(ring.words[places[key] :][: len(runs[key])], runs[key])
        assert is_kept[keys[-1:]].all() or len(words) > 500
