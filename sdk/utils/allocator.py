"""Settings of glibc's memory allocator. With another C library, these functions have no effect."""

import ctypes
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # `mallopt` parameters, from malloc.h


def limit_malloc_arenas() -> None:
    """Limit malloc to one arena. Call this before any thread starts.

    Each additional arena may retain 64 MiB that `malloc_trim` cannot release.
    """
    _call_glibc("mallopt", _M_ARENA_MAX, 1)


def disable_heap_trimming() -> None:
    """Stop malloc from returning freed memory to the operating system.

    Otherwise each training step maps its large tensors again, and page faults dominate its run time.
    """
    _call_glibc("mallopt", _M_MMAP_MAX, 0)
    _call_glibc("mallopt", _M_TRIM_THRESHOLD, -1)


def trim_heap() -> None:
    """Release the heap's free pages to the operating system."""
    _call_glibc("malloc_trim", 0)


def _call_glibc(function_name: str, *arguments: int) -> None:
    with suppress(OSError, AttributeError):
        getattr(ctypes.CDLL("libc.so.6"), function_name)(*arguments)
