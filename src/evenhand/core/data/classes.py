"""The two values of a label column that a model trained on it predicts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from evenhand.core.data.bins import bin_numeric_column
from evenhand.core.data.entities import count_entities

ClassValue = bool | int | float | str

_BOOLEANS = {"true": True, "false": False}


def find_class_values(
    column: pd.Series,
    labels: np.ndarray,
    edges: Sequence[float] | None,
    entities: np.ndarray | None,
) -> list[ClassValue] | None:
    """Return the most frequent unfavourable and favourable value of `column`, in that order.

    With `edges` they are the names of bins. The result is None, which means 0 and 1, if a
    class has no value that two people share.
    """
    values = pd.Series(bin_numeric_column(column, edges).to_pandas()) if edges else column
    codes, distinct = pd.factorize(values)
    counts = np.array(
        [count_entities(np.where(labels == c, codes, -1), entities, len(distinct)) for c in (0, 1)]
    )
    if counts.max(axis=1).min() < 2:
        return None
    return convert_class_values([distinct[code] for code in counts.argmax(axis=1)])


def convert_class_values(values: Sequence[object]) -> list[ClassValue]:
    """Return `values`, which a text file holds as text, with the type that pandas would give."""
    texts = pd.Series(values, dtype=object).astype(str).str.strip()
    if texts.str.casefold().isin(_BOOLEANS).all():
        return texts.str.casefold().map(_BOOLEANS).tolist()
    numbers = pd.to_numeric(texts, errors="coerce")
    return (numbers if np.isfinite(numbers).all() else texts).tolist()
