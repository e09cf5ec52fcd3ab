"""Limits on the size of a table. Scoring streams, so it has no limit on rows."""

from evenhand.core.exceptions import InputError

MAX_ROWS = 10_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 500_000_000
MAX_GROUPS = 500


def check_size(row_count: int, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"The table has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Remove some, and check that each row is one person."
        )
    if row_count > MAX_ROWS or row_count * column_count > MAX_CELLS:
        raise InputError(
            f"The table is over the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells. "
            "Use a random sample of its rows. `evenhand run` and `evenhand audit` take a larger "
            "Parquet or delimited table, but not as the test table."
        )
