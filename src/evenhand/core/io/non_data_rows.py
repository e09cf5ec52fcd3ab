"""Detect non-data rows (empty, totals, footers) for training and audits."""

import re
import warnings

import numpy as np
import pandas as pd

from evenhand.core.exceptions import EvenhandWarning

_LETTER = r"[^\W\d_]"


def is_footer(text: str, start: int, ragged_count: int, delimiter: str) -> bool:
    """Return whether `text[start:]` is `ragged_count` lines of prose below an empty line.

    A truncated row has no line end, so such a last line needs three words before any delimiter.
    """
    lines = [line for line in text[start:].split("\n") if line.strip()]
    prose = rf'(?=.*{_LETTER})(?:".*"|(?:[^{delimiter}]|[{delimiter}] )*)'
    return (
        re.search(r"(?:^|\n) *\n\Z", text[:start]) is not None
        and len(lines) == ragged_count
        and all(re.fullmatch(prose, line) for line in lines)
        and (text.endswith("\n") or len(lines[-1].split(delimiter)[0].split()) >= 3)
    )


def drop_non_data_rows(table: pd.DataFrame, file_name: str) -> pd.DataFrame:
    """Return `table` without empty rows, and without a last row of numbers labelled `Total`."""
    empty_indices = np.arange(len(table))
    for _, column in table.items():
        texts = column.iloc[empty_indices].astype("str").fillna("")
        if not len(empty_indices := empty_indices[(texts.str.strip() == "").to_numpy()]):
            break
    table = table.drop(table.index[empty_indices]) if len(empty_indices) else table
    last_row = table.iloc[-1] if len(table) else []
    words = [value for value in last_row if isinstance(value, str) and re.search(_LETTER, value)]
    is_total = re.fullmatch(r"(?i)\s*(grand )?totals?:?\s*", "|".join(words))
    if is_total and table.isin(words).sum(axis=None) == 1:
        message = f"The last row of {file_name} holds totals and no person, so it is left out."
        warnings.warn(message, EvenhandWarning, stacklevel=2)
        table = table.iloc[:-1]
    return table.reset_index(drop=True)
