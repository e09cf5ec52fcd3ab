"""Check that the inputs have equal numbers of rows, and enough rows and people to train on."""

import numpy as np
import pandas as pd

from evenhand.core.data.entities import take_entities
from evenhand.core.data.identifiers import Identification
from evenhand.core.exceptions import InputError
from evenhand.core.utils.text import format_value_list


def check_row_counts(**arguments: pd.DataFrame | pd.Series | np.ndarray | None) -> None:
    row_counts = {name: len(value) for name, value in arguments.items() if value is not None}
    if len(set(row_counts.values())) > 1:
        details = ", ".join(f"{name} has {count:,}" for name, count in row_counts.items())
        raise InputError(f"Inconsistent numbers of rows: {details}.")


def check_sample_size(row_count: int, people: Identification, minimum: int) -> None:
    if row_count < minimum:
        raise InputError(
            f"Too few rows: found {row_count} sample(s), but at least {minimum} are needed."
        )
    entities = take_entities(people.entities, slice(row_count))
    if entities is not None and (person_count := len(pd.unique(entities))) < minimum:
        raise InputError(
            f"Too few people: by {format_value_list(people.key_columns) or 'entity_ids'} the "
            f"{row_count:,} rows belong to {person_count}, but at least {minimum} are needed. If "
            "another column identifies people, name it with `data.id`."
        )
