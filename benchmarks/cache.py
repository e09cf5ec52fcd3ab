"""A disk cache for the peers' decisions, which take far longer to compute than Evenhand's."""

import hashlib
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np
import pandas as pd

CACHE_DIRECTORY = Path(__file__).parent / ".cache"
LIBRARIES = ("fairlearn", "numpy", "oxonfair", "pandas", "scikit-learn", "scipy")


def call_cached(function: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
    """Return `function(*arguments)`, from the cache if it is there.

    The key covers `arguments`, the versions of `LIBRARIES` and the source of `function`'s module.
    """
    source = Path(function.__code__.co_filename).read_text(encoding="utf-8")
    digest = hashlib.sha256()
    for part in (source, *map(version, LIBRARIES), *arguments):
        digest.update(hashlib.sha256(_serialise_argument(part)).digest())
    path = CACHE_DIRECTORY / f"{function.__name__}-{digest.hexdigest()[:32]}.npy"
    if not path.exists():
        result = function(*arguments)
        CACHE_DIRECTORY.mkdir(exist_ok=True)
        with NamedTemporaryFile(dir=CACHE_DIRECTORY, delete=False) as file:
            np.save(file, result)
        Path(file.name).replace(path)
    return np.load(path)


def _serialise_argument(argument: Any) -> bytes:
    if isinstance(argument, pd.DataFrame):
        # The peers see a category's code, so the order of the categories is part of the key.
        categories = [[*c.cat.categories] for _, c in argument.select_dtypes("category").items()]
        row_hashes = pd.util.hash_pandas_object(argument, index=False).to_numpy()
        return repr(([*argument], categories)).encode() + row_hashes.tobytes()
    return repr(argument.tolist() if isinstance(argument, np.ndarray) else argument).encode()
