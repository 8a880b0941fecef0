"""A user who cannot write to the cache. Root can write anywhere, so the refusal is played."""

import os
import subprocess
import sys

from pipeline.native import kernel_cache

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


def test_an_edit_to_a_kernels_file_or_to_one_that_it_imports_leads_to_another_folder(monkeypatch):
    def folder_after_editing(edited):
        with monkeypatch.context() as patch:
            source = kernel_cache._source
            patch.setattr(kernel_cache, "_source", lambda name: source(name) + "#" * (name == edited))
            return kernel_cache.cache_folder.__wrapped__("pipeline.join.rules")

    usual = folder_after_editing(None)
    for edited in "pipeline.join.rules", "pipeline.join.index", "pipeline.native.intrinsics":
        assert folder_after_editing(edited) != usual
    assert folder_after_editing("pipeline.ops.health") == usual
