"""Detect a person's identifier in a pandas index, which is never a feature."""

from collections.abc import Collection, Hashable, Iterable
from typing import Any

import pandas as pd

from evenhand.core.data.identifiers import identify_people
from evenhand.core.utils.text import make_name_key


def find_index_identifiers(
    arguments: Iterable[Any],
    frame: pd.DataFrame,
    sensitive: pd.DataFrame,
    kept_columns: Collection[Hashable] = (),
) -> pd.Series | None:
    """Return `entity_ids` if a named index level of `arguments` is the key of people, else None.

    `y` and `sensitive_features` keep the index when a Pipeline has turned `X` into an array.
    """
    column_keys = set(map(make_name_key, [*frame.columns, *sensitive.columns]))
    levels: dict[Hashable, Any] = {}
    for argument in arguments:
        if isinstance(argument, pd.Series | pd.DataFrame) and len(argument) == len(frame):
            for position, name in enumerate(argument.index.names):
                if name is None or make_name_key(name) in column_keys:
                    continue
                if (labels := argument.index.get_level_values(position)).has_duplicates:
                    levels.setdefault(name, labels.array)
    if not levels or len(sensitive) != len(frame):
        return None
    table = pd.concat([pd.DataFrame(levels), frame.reset_index(drop=True)], axis=1)
    people = identify_people(table, sensitive.reset_index(drop=True), kept_columns)
    if people.entities is None or levels.keys().isdisjoint(people.key_columns):
        return None
    return pd.Series(people.entities, name=people.key_column)
