"""Read probabilities of group membership, as from Bayesian Improved Surname Geocoding (BISG)."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from evenhand.core.columns.column_format import read_quantities
from evenhand.core.exceptions import InputError
from evenhand.core.utils.text import clean_text

SUM_TOLERANCE = 0.03  # for probabilities that were rounded to two places


def read_group_probabilities(columns: Mapping[str, pd.Series]) -> pd.DataFrame:
    """Return a column of probabilities per group name. A row with a blank one is all 0.

    What a row's probabilities leave of 1 belongs to no known group. One group alone is compared
    with its complement. Percents are divided by 100.
    """
    values = np.column_stack([read_quantities(column, "number") for column in columns.values()])
    is_known = ~np.isnan(values).any(axis=1)
    if not is_known.any():
        raise InputError("data.group_probability has a blank probability in every row.")
    if np.median(values[is_known].sum(axis=1)) > 2:
        values = values / 100
    is_invalid = (values < 0).any(axis=1) | (values.sum(axis=1) > 1 + SUM_TOLERANCE)
    if is_invalid.any():
        raise InputError(
            f"data.group_probability is negative or sums to more than 1 in {is_invalid.sum():,} "
            f"row(s), first in data row {is_invalid.argmax() + 1:,}. The groups must not overlap."
        )
    names = list(map(clean_text, columns))
    if len(names) == 1:
        names, values = [*names, f"not {names[0]}"], np.hstack([values, 1 - values]).clip(0, 1)
    return pd.DataFrame(np.where(is_known[:, None], values, 0), columns=names)


def select_likeliest_groups(probabilities: pd.DataFrame) -> pd.DataFrame:
    """Return each row's likeliest group, which serves only to detect who has several rows."""
    return probabilities.idxmax(axis=1).astype("category").to_frame("group")
