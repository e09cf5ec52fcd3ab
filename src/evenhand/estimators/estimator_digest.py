"""A digest of a fitted estimator's learned numbers, to recognise it when a correction is loaded."""

import hashlib
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from evenhand.estimators.base import TableEstimator

_STATELESS_TYPES = (type, FunctionType, BuiltinFunctionType, ModuleType, int, bytes, type(None))


def compute_estimator_digest(estimator: Any) -> str | None:
    """Return a SHA-256 that survives pickling, or None if `estimator` exposes no learned number."""
    try:
        # A search also holds its timings, which differ between equal fits.
        values = list(_collect_numbers(getattr(estimator, "best_estimator_", estimator)))
    except Exception:  # A model can hold anything, such as a connection, that has no state to copy.
        return None
    parts = {hashlib.sha256(value).digest() for value in values if isinstance(value, bytes)}
    parts = parts or {repr(value).encode() for value in values}
    return hashlib.sha256(b",".join(sorted(parts))).hexdigest() if parts else None


def _collect_numbers(root: Any) -> Iterator[bytes | float]:
    """Yield the float arrays, LightGBM trees and floats in the state that `deepcopy` would copy."""
    pending, visited = [root], {}
    while pending:
        value = pending.pop()
        if id(value) in visited or isinstance(value, _STATELESS_TYPES):
            continue
        visited[id(value)] = value  # The reference keeps a temporary's id from being reused.
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            # The padding of a structured array, such as a tree's nodes, is arbitrary.
            fields = [value[name] for name in value.dtype.names] if value.dtype.names else [value]
            yield from (field.tobytes() for field in fields if field.dtype.kind == "f")
        elif isinstance(value, str):
            if value.startswith("tree\n"):
                # The parameters that follow the trees change when a Booster is reloaded.
                yield value.partition("end of trees")[0].partition("Tree=")[2].encode()
        elif isinstance(value, TableEstimator) and hasattr(value, "_component"):
            yield from (array.tobytes() for array in value._component.to_bundle().arrays.values())
        elif isinstance(value, float):
            yield float(value)
        elif isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, list | tuple | set | frozenset):
            pending += value
        elif not isinstance(reduced := value.__reduce_ex__(4), str):
            pending += reduced[1:3]
