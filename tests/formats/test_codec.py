from itertools import pairwise

import numpy as np
import pytest

from pipeline.formats.codec import compress, compress_each, decompress


@pytest.mark.parametrize("count", [0, 1, 3, 4, 5, 2048, 200_000])
@pytest.mark.parametrize("variety", [1, 50, 10**6])
def test_words_come_back_as_they_were(count, variety):
    chance = np.random.default_rng(count + variety)
    words = chance.choice(np.append(0, chance.integers(-(2**63), 2**63, variety - 1)), count)
    assert np.array_equal(decompress(compress(words).tobytes()), words)


def test_a_word_that_repeats_takes_two_bytes():
    assert len(compress(np.tile(np.arange(20) << 34, 5000))) < 2.1 * 100_000


def test_too_few_or_too_many_bytes_are_refused():
    compressed = compress(np.arange(1, 100)).tobytes()
    assert all(decompress(compressed[:size]) is None for size in range(len(compressed)))
    assert decompress(compressed + bytes(8)) is None


def test_parts_compressed_together_are_as_if_compressed_alone():
    words, cuts = np.random.default_rng(1).integers(0, 900, 9000), np.array([0, 1, 1, 2050, 2053, 9000])
    assert compress_each(words, cuts) == [compress(words[start:end]).tobytes() for start, end in pairwise(cuts)]
