"""Read the arguments that give a setting per column, by name or by position."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from evenhand.core.exceptions import InputError
from evenhand.core.utils.text import clean_text, make_name_key


def read_monotonic_constraints(values: Any, columns: Sequence[Hashable]) -> dict[str, Any]:
    """Return `monotonic_cst` as `decision.monotone`, without the columns that it gives 0."""
    if values is None:
        return {}
    if not isinstance(values, Mapping | pd.Series):
        if np.ndim(values) != 1 or len(values) != len(columns):
            raise InputError(
                "monotonic_cst must be a dict such as {'income': 1, 'debts': -1}, or a sequence "
                f"with 1, -1 or 0 for each of the {len(columns)} columns of X, not {values!r}."
            )
        values = dict(zip(columns, values, strict=True))
    directions = _resolve_positions("monotonic_cst", values, columns)
    for name, direction in directions.items():
        if direction not in (1, -1, 0, "increasing", "decreasing"):
            raise InputError(
                "monotonic_cst must give each column 1 (increasing), -1 (decreasing) or 0, but "
                f"gives {name!r} {direction!r}."
            )
    return {name: direction for name, direction in directions.items() if direction}


def read_reference_groups(values: Any, columns: Sequence[Hashable]) -> dict[str, str]:
    """Return `reference_groups` as `targets.reference_groups`."""
    if not isinstance(values, Mapping | None):
        raise InputError(
            "reference_groups must be a dict from a sensitive column to one of its values, such "
            f"as {{'race': 'White'}}, not {values!r}."
        )
    groups = _resolve_positions("reference_groups", values or {}, columns)
    return {name: clean_text(value) for name, value in groups.items()}


def restore_integer_keys(settings: Any, columns: Sequence[Hashable]) -> Any:
    """Return `settings` with the positions that JSON stored as text as integers again."""
    if not isinstance(settings, dict):
        return settings
    return {int(k) if k.isdecimal() and k not in columns else k: v for k, v in settings.items()}


def _resolve_positions(
    argument_name: str, settings: Mapping[Any, Any] | pd.Series, columns: Sequence[Hashable]
) -> dict[str, Any]:
    """Return `settings` by column name. An integer key that names no column is a position.

    So is its text, as in `set_params(monotonic_cst__0=1)`.
    """
    column_keys, resolved = set(map(make_name_key, columns)), {}
    for key, value in settings.items():
        name = clean_text(key)
        if name.isdecimal() and make_name_key(key) not in column_keys:
            if int(name) >= len(columns):
                raise InputError(
                    f"{argument_name} names position {name}, but the positions of the columns "
                    f"are 0 to {len(columns) - 1}."
                )
            name = clean_text(columns[int(name)])
        resolved[name] = value.tolist() if hasattr(value, "tolist") else value
    return resolved
