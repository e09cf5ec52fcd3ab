"""Concurrent evaluation jobs whose results do not depend on the number of cores."""

from collections.abc import Callable, Mapping
from typing import Any

import sklearn.ensemble  # noqa: F401 (loads the OpenMP and BLAS libraries that are limited below)
from threadpoolctl import threadpool_limits

from evenhand.core.nn.threads import map_torch_threads


def run_jobs(jobs: Mapping[str, Callable[[], Any]]) -> dict[str, Any]:
    """Run `jobs` on a thread pool with one BLAS and OpenMP thread each; return results by name.

    A sum split between threads would round differently. List the longest jobs first,
    so that the threads finish together.
    """
    return dict(zip(jobs, map_torch_threads(_run_job, list(jobs.values())), strict=True))


def _run_job(job: Callable[[], Any]) -> Any:
    # OpenMP's limit is thread-local.
    with threadpool_limits(1, user_api="openmp"):
        return job()
