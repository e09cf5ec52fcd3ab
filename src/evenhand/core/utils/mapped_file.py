"""A memory-mapped file, whose arrays processes share instead of copying."""

from pathlib import Path

import numpy as np


class MappedFile(np.memmap):
    """The type of the result of `map_file`, which is the base of all arrays in it."""


def map_file(path: Path) -> MappedFile:
    """Return the bytes of a file that never changes. A write to them stays in this process."""
    return MappedFile(path, np.uint8, mode="c")


def find_mapped_file(array: np.ndarray) -> MappedFile | None:
    """Return the file of which `array` is a view, or None."""
    base = array.base
    while type(base) is np.ndarray:
        base = base.base
    return base if isinstance(base, MappedFile) else None
