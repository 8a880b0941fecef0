"""Tunes glibc's allocator to keep the memory that one step frees for the next."""

import ctypes

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def reuse_freed_memory() -> None:
    """Otherwise each batch's buffers go back to the kernel, which clears every page again. Call before any thread."""
    if hasattr(libc := ctypes.CDLL(None), "gnu_get_libc_version"):
        for option, value in (_MMAP_THRESHOLD, 32 << 20), (_TRIM_THRESHOLD, 128 << 20), (_ARENA_MAX, 1):
            libc.mallopt(option, value)
