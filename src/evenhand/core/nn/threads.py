"""`core.utils.threads` for jobs that use PyTorch, which has a thread pool of its own."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch

from evenhand.core.utils.threads import limit_blas_threads, map_threads


@contextmanager
def limit_to_one_thread() -> Iterator[None]:
    """Run PyTorch, BLAS and nested jobs on one thread. Also usable as a decorator."""
    original_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with limit_blas_threads():
            yield
    finally:
        torch.set_num_threads(original_count)


def map_torch_threads[Job, Result](
    function: Callable[[Job], Result], jobs: Sequence[Job]
) -> list[Result]:
    """Return `function(job)` for each job, on `torch.get_num_threads()` threads.

    Each job, with any jobs nested in it, runs on one thread.
    """

    def run_job(job: Job) -> Result:
        torch.set_num_threads(1)  # OpenMP keeps this setting per thread.
        return function(job)

    thread_count = torch.get_num_threads()
    with limit_to_one_thread():
        return map_threads(run_job, jobs, thread_count)
