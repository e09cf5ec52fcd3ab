"""Independent jobs that run in parallel and cache their results, so that a run can resume."""

import hashlib
import json
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import torch
from pydantic import BaseModel
from threadpoolctl import threadpool_limits

from evenhand.core.data.dataset import Dataset
from evenhand.core.io.atomic import write_file_atomically
from evenhand.core.nn.threads import limit_to_one_thread
from evenhand.core.utils.cluster import execute_jobs
from evenhand.core.utils.digests import hash_lines, hash_source
from evenhand.reproduction.dataset_spec import DatasetSpec

logger = logging.getLogger(__name__)

COMMON_LIBRARIES = ("numpy", "scikit-learn", "torch")
DIGEST_LENGTH = 24
Records = list[dict[str, Any]]


@dataclass(frozen=True)
class Procedure:
    """A deterministic function of a dataset and a task, with the libraries that affect its result.

    Jobs are skipped if `optional_module` is not installed.
    """

    function: Callable[[Dataset, Any], Records]
    libraries: tuple[str, ...] = ()
    optional_module: str | None = None

    @cached_property
    def source_digest(self) -> str:
        """The digest of the module of `function` and of every Evenhand module that it imports."""
        return hash_source(self.function.__module__)

    @property
    def is_installed(self) -> bool:
        return self.optional_module is None or find_spec(self.optional_module) is not None


@dataclass(frozen=True, eq=False)
class Job:
    experiment: str
    procedure: Procedure
    task: BaseModel
    dataset_spec: DatasetSpec

    @cached_property
    def cache_key(self) -> str:
        """The digest of the task, the dataset, the source code and the libraries' versions.

        Computing it loads the dataset, which is then pickled with the job: workers need no files.
        """
        return compute_short_digest(
            [
                self.task.model_dump_json(),
                _hash_dataset(self.dataset_spec.dataset),
                self.procedure.source_digest,
                *map(version, COMMON_LIBRARIES + self.procedure.libraries),
            ]
        )

    def get_cache_path(self, cache_directory: Path) -> Path:
        return cache_directory / self.experiment / f"{self.cache_key}.json"


def run_jobs(jobs: Sequence[Job], cache_directory: Path, worker_count: int | None = None) -> None:
    """Run the jobs without a cached result, locally or on the cluster of `use_cluster`."""
    pending = [job for job in jobs if not job.get_cache_path(cache_directory).is_file()]
    logger.info("%d of %d jobs are in the cache.", len(jobs) - len(pending), len(jobs))
    completed = execute_jobs(map(joblib.delayed(_run_job), pending), worker_count)
    for count, (index, result) in enumerate(completed, start=1):
        job = pending[index]
        with write_file_atomically(job.get_cache_path(cache_directory)) as temporary_path:
            temporary_path.write_text(json.dumps(result, allow_nan=False), encoding="utf-8")
        logger.info("Job %d of %d done: %s.", count, len(pending), job.experiment)


def compute_short_digest(lines: Iterable[str]) -> str:
    return hash_lines(lines)[:DIGEST_LENGTH]


def _run_job(job: Job) -> dict[str, Any]:
    """Run `job` on one thread, so that floating-point sums do not depend on the worker count."""
    uses_gpu = getattr(job.task, "device", "cpu") == "cuda"
    clock = time.perf_counter if uses_gpu else time.thread_time
    start = clock()
    with limit_to_one_thread(), threadpool_limits(1):
        records = job.procedure.function(job.dataset_spec.dataset, job.task)
    # Strict JSON has no NaN or infinity, so they become null.
    records = json.loads(json.dumps(records), parse_constant=lambda _: None)
    device = torch.cuda.get_device_name() if uses_gpu else "cpu"
    return {"records": records, "seconds": clock() - start, "device": device}


def _hash_dataset(dataset: Dataset) -> str:
    features = dataset.features.to_bundle()
    digest = hashlib.sha256(json.dumps(features.meta).encode())
    row_arrays = dataset.labels, dataset.constrained_groups, dataset.splits
    for array in (*features.arrays.values(), *row_arrays):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
