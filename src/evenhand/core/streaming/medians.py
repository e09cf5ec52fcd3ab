"""Find the values around a column's median exactly, in two passes over that column."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from evenhand.core.io.chunks import ChunkedTable
from evenhand.core.streaming.cells import sum_tables
from evenhand.core.streaming.survey import BatchReader

# Sums of weights that differ by this fraction may be equal but for rounding.
_TOLERANCE = 1e-9


def find_middle_values(
    table: ChunkedTable, reader: BatchReader, name: str, sample: np.ndarray
) -> list[float]:
    """Return the values of column `name` that decide its weighted median.

    If each has a bin of its own, the cells have the rows' median. `sample` includes the minimum.
    """
    edges, columns = np.unique(sample[~np.isnan(sample)]), [name, *filter(None, [reader.weight])]
    totals = np.zeros(len(edges))
    for chunk_totals in table.map_chunks(partial(_sum_bins, reader, name, edges), columns):
        totals += chunk_totals
    if not (half := totals.sum() / 2):
        return []
    targets = half * np.array([1 - _TOLERANCE, 1 + _TOLERANCE])
    first, last = totals.cumsum().searchsorted(targets)
    bounds = edges[first], np.append(edges, np.inf)[last + 1]
    tables = table.map_chunks(partial(_sum_values, reader, name, bounds), columns)
    weights = sum_tables(tables)["weight"].sort_index()
    first, last = (totals[:first].sum() + weights.to_numpy().cumsum()).searchsorted(targets)
    return weights.index[first : last + 1].tolist()


def _sum_bins(
    reader: BatchReader, name: str, edges: np.ndarray, batches: Iterator[pd.DataFrame]
) -> np.ndarray:
    totals = np.zeros(len(edges))
    for batch in batches:
        values, weights = reader.read_numbers(batch, name), reader.read_weights(batch)
        # Sorting is several times faster than a search of `edges` for unsorted values.
        if weights is None:
            values = np.sort(values)
        else:
            values, weights = values[order := np.argsort(values)], weights[order]
        bins = np.where(np.isnan(values), 0, edges.searchsorted(values, "right"))
        totals += np.bincount(bins, weights, len(edges) + 1)[1:]
    return totals


def _sum_values(
    reader: BatchReader, name: str, bounds: tuple[float, float], batches: Iterator[pd.DataFrame]
) -> pd.DataFrame:
    def select_values(batch: pd.DataFrame) -> pd.DataFrame:
        values, weights = reader.read_numbers(batch, name), reader.read_weights(batch)
        is_inside = (values >= bounds[0]) & (values < bounds[1])
        selected_weights = 1.0 if weights is None else weights[is_inside]
        return pd.DataFrame({"weight": selected_weights}, index=values[is_inside])

    return sum_tables(map(select_values, batches))
