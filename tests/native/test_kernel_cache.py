"""A user who cannot write to the cache. Root can write anywhere, so the refusal is played."""

import os
import subprocess
import sys

COMPRESS = """
import os, sys, numpy
if sys.argv[1] == "read-only":
    os.access = lambda path, mode: not mode & os.W_OK and os.path.exists(path)
from pipeline.formats.codec import _compress_each, compress
compress(numpy.arange(4))
print(_compress_each.stats.cache_hits.total())
"""


def test_a_read_only_cache_is_used_and_what_it_lacks_is_compiled_with_a_warning(tmp_path):
    def run(access):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        ended = subprocess.run(
            [sys.executable, "-c", COMPRESS, access], env=environment, capture_output=True, text=True
        )
        return ended.stdout.strip(), "every start compiles" in ended.stderr

    assert run("read-only") == ("0", True)
    assert list(tmp_path.iterdir()) == []
    assert run("writable") == ("0", False)
    assert run("read-only") == ("1", False)
