"""Lists the kinds of compression that tables and event folders may have."""

import gzip
import zlib
from compression import zstd

LIBRARIES = {".gz": gzip, ".zst": zstd}
DAMAGE = (EOFError, gzip.BadGzipFile, zlib.error, zstd.ZstdError)
_SIGNATURES = {".gz": b"\x1f\x8b", ".zst": b"\x28\xb5\x2f\xfd"}


def suffix_for(start: bytes) -> str | None:
    """Returns the suffix for a file that begins with these bytes, or None if it is not compressed."""
    return next((suffix for suffix, signature in _SIGNATURES.items() if start.startswith(signature)), None)
