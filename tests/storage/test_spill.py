from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from pipeline.storage import spill


@pytest.mark.parametrize("in_memory_bytes", [1, 500, 1 << 20])
def test_what_was_appended_reads_back_from_memory_or_from_disk(monkeypatch, in_memory_bytes):
    monkeypatch.setattr(spill, "_IN_MEMORY_BYTES", in_memory_bytes)
    random, file, written = Random(0), spill.SpillFile(), {}
    for size in range(50):
        first, second = random.randbytes(size), random.randbytes(1)
        written[file.append(first, second)] = first + second
        # A read between two writes must not move the end of the file.
        some = random.choices(list(written), k=3)
        assert file.read(*some).tobytes() == b"".join(map(written.get, some))
    assert file.size == sum(map(len, written.values()))
    with ThreadPoolExecutor(4) as pool:
        assert [array.tobytes() for array in pool.map(file.read, written)] == list(written.values())
    assert file.read_each(written) == list(written.values())
