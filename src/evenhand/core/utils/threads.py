"""Thread parallelism across independent jobs, never inside one operation.

The networks are too small for BLAS threads to help, and a sum split between threads rounds
differently. With one thread per job, results depend on neither the core count nor the runner.
Jobs that use PyTorch go through `core.nn.threads`.
"""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from threading import Lock

import numpy as np  # noqa: F401 (loads the BLAS library that `_get_blas_controller` looks for)
from threadpoolctl import ThreadpoolController

_is_single_threaded = ContextVar("is_single_threaded", default=False)


def _get_blas_controller() -> ThreadpoolController:
    """Return the loaded BLAS libraries. SciPy has its own, which a lazy import loads later."""
    return _find_blas_libraries("scipy.linalg._fblas" in sys.modules)


@cache
def _find_blas_libraries(has_scipy: bool) -> ThreadpoolController:
    """`has_scipy` is only the cache's key."""
    return ThreadpoolController().select(user_api="blas")


class _SharedBlasLimit:
    """A reference-counted limit of one BLAS thread.

    The setting is process-wide, so overlapping callers must not restore each other's limit.
    """

    def __init__(self) -> None:
        self._lock, self._restore = Lock(), ExitStack()
        self._reference_count, self._original_thread_count = 0, 1
        self._controller: ThreadpoolController | None = None

    def __enter__(self) -> int:
        """Apply the limit, and return the thread count that was allowed without it."""
        with self._lock:
            controller = _get_blas_controller()
            if not self._reference_count:
                counts = [library.num_threads for library in controller.lib_controllers]
                self._original_thread_count = min(counts or [_get_default_thread_count()])
            if not self._reference_count or controller is not self._controller:
                self._restore.enter_context(controller.limit(limits=1))
                self._controller = controller
            self._reference_count += 1
            return self._original_thread_count

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._reference_count -= 1
            if not self._reference_count:
                self._restore.close()


_BLAS_LIMIT = _SharedBlasLimit()


def _get_default_thread_count() -> int:
    """Return the thread count for a BLAS that threadpoolctl does not know, such as Accelerate."""
    setting = os.environ.get("OMP_NUM_THREADS", "")
    return int(setting) if setting.isdecimal() else os.cpu_count() or 1


@contextmanager
def limit_blas_threads() -> Iterator[int]:
    """Run BLAS and nested `map_threads` calls on one thread; yield the count allowed before."""
    is_nested, token = _is_single_threaded.get(), _is_single_threaded.set(True)
    try:
        with _BLAS_LIMIT as thread_count:
            yield 1 if is_nested else thread_count
    finally:
        _is_single_threaded.reset(token)


def map_threads[Job, Result](
    function: Callable[[Job], Result], jobs: Sequence[Job], thread_count: int | None = None
) -> list[Result]:
    """Return `function(job)` for each job, computed on `thread_count` threads.

    The default is the BLAS thread count, which follows OMP_NUM_THREADS and threadpoolctl, or 1
    inside another job.
    """
    if _is_single_threaded.get() and not thread_count:
        return [function(job) for job in jobs]
    with limit_blas_threads() as default_count:
        worker_count = min(thread_count or default_count, len(jobs))
        if worker_count < 2:
            return [function(job) for job in jobs]
        with ThreadPoolExecutor(worker_count) as pool:
            futures = [pool.submit(copy_context().run, function, job) for job in jobs]
            return [future.result() for future in futures]


def make_chunks(row_count: int, chunk_size: int) -> list[slice]:
    """Return consecutive slices that cover `row_count` rows; one slice if there are no rows."""
    return [slice(start, start + chunk_size) for start in range(0, max(row_count, 1), chunk_size)]


def map_chunks[Result](
    function: Callable[[slice], Result], row_count: int, chunk_size: int
) -> list[Result]:
    """Return `function(chunk)` for each slice of `chunk_size` rows, one chunk per thread."""
    return map_threads(function, make_chunks(row_count, chunk_size))
