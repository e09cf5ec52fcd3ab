"""Control when a command collects garbage, and when it returns freed memory."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager

GC_THRESHOLD = 200_000


@contextmanager
def raise_gc_threshold() -> Iterator[None]:
    """Avoid the seconds spent traversing the libraries' objects during imports and at exit."""
    previous_thresholds = gc.get_threshold()
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            # This moves all objects to the oldest generation, or the next allocation scans them.
            gc.freeze()
            gc.unfreeze()
        gc.set_threshold(*previous_thresholds)


def release_unused_memory() -> None:
    """Release the freed pages that Arrow and NumPy retain, which neither lends to the other."""
    import ctypes
    import platform

    import pyarrow as pa

    pa.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
