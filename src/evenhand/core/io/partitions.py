"""A table stored as a directory of Parquet files, as Spark, Hive, Dask and Arrow write it."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.dataset as ds

from evenhand.core.exceptions import InputError
from evenhand.core.io.errors import translate_read_errors
from evenhand.core.io.file_formats.registry import PARQUET, detect_format

# These formats keep deleted and superseded rows in their Parquet files.
_TABLE_LOGS = {
    "_delta_log": "a Delta",
    ".hoodie": "a Hudi",
    "metadata/*.metadata.json": "an Iceberg",
}


@dataclass(frozen=True)
class Partition:
    """One file. `keys` are the columns that its path encodes, as in `year=2024/`."""

    path: Path
    keys: dict[str, str | None] = field(default_factory=dict)


def list_partitions(table: Path) -> list[Partition]:
    """Return a single file, or a directory's files with rows: `part.2` comes before `part.10`."""
    if not table.is_dir():
        return [Partition(table)]
    for pattern, table_format in _TABLE_LOGS.items():
        if any(table.rglob(pattern)) or any(any(p.glob(pattern)) for p in table.resolve().parents):
            raise InputError(
                f"{table} is in {table_format} table, whose files also hold deleted rows. "
                "Export its current rows as plain Parquet."
            )
    # Arrow would skip these silently.
    if link := next((path for path in table.rglob("[!._]*") if not path.exists()), None):
        raise InputError(f"{link} is a broken symbolic link.")
    with translate_read_errors(table):
        fragments = list(ds.dataset(table, pa.schema([]), "parquet").get_fragments())
    if len({Path(fragment.path).resolve() for fragment in fragments}) < len(fragments):
        raise InputError(f"Symbolic links in {table} lead to the same file more than once.")
    partitions = []
    for fragment in sorted(fragments, key=lambda fragment: _make_sort_key(fragment.path)):
        with translate_read_errors(path := Path(fragment.path)):
            if detect_format(path) is not PARQUET:
                raise InputError(f"All files in {table} must be Parquet, and {path.name} is not.")
            if fragment.count_rows():
                partitions.append(Partition(path, _parse_keys(path.relative_to(table).as_posix())))
    if not partitions:
        raise InputError(f"The directory {table} holds no Parquet file with rows.")
    return partitions


def _make_sort_key(path: str) -> tuple[list[str | int], str]:
    return [int(p) if i % 2 else p for i, p in enumerate(re.split(r"([0-9]+)", path))], path


def _parse_keys(path: str) -> dict[str, str | None]:
    """Return the Hive keys in `path` as strings, since type inference would read `007` as 7."""
    names = map(unquote, re.findall(r"([^/=]+)=[^/]*/", path))
    partitioning = ds.HivePartitioning(pa.schema(dict.fromkeys(names, pa.string())))
    return ds.get_partition_keys(partitioning.parse(path))
