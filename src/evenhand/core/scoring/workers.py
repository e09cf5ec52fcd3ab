"""Score the files of a table on a Dask scheduler's workers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from evenhand.core.io.partitions import Partition
from evenhand.core.utils.cluster import map_jobs


def map_on_workers(
    score_partition: Callable[[Partition], Iterator[Any]], partitions: Sequence[Partition]
) -> Iterator[list[Any]]:
    """Yield each partition's results in order. Workers only read, so none leaves partial output."""
    partitions = [replace(partition, path=partition.path.absolute()) for partition in partitions]
    return map_jobs(partial(_list_results, score_partition), partitions)


def _list_results(
    score_partition: Callable[[Partition], Iterator[Any]], partition: Partition
) -> list[Any]:
    return list(score_partition(partition))
