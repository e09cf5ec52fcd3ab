"""Run independent jobs in local processes through joblib, or on a cluster through Dask's client.

joblib's built-in "dask" back end is not used: in joblib 1.6 it blocks forever on a job that Dask
has failed or cancelled.
"""

import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from itertools import batched
from threading import RLock
from typing import TYPE_CHECKING, Any

from evenhand.core.exceptions import EvenhandWarning, InputError
from evenhand.core.utils.digests import hash_package

if TYPE_CHECKING:
    from distributed import Client, as_completed

CONNECT_TIMEOUT_SECONDS = 10
WORKER_TIMEOUT_SECONDS = 60
WORKER_POLL_SECONDS = 1
RESULT_POLL_SECONDS = 0.01
JOBS_PER_THREAD = 4

# A function, its arguments and its keyword arguments, as `joblib.delayed` returns them.
type Job[Result] = tuple[Callable[..., Result], tuple[Any, ...], dict[str, Any]]

# `catch_warnings` changes state that all the threads of a worker share.
_WARNINGS_LOCK = RLock()
_OTHER_SOURCE = (
    "has other source code of Evenhand than this machine. Install the same copy on every worker, "
    "and restart them."
)
_current_client: ContextVar["Client | None"] = ContextVar("client", default=None)


@contextmanager
def use_cluster(scheduler: str | None) -> Iterator[None]:
    """Make `execute_jobs` use the Dask scheduler at the address `scheduler`, unless it is None."""
    if not scheduler:
        yield
        return
    if find_spec("distributed") is None:
        raise InputError(
            f"scheduler={scheduler} needs Dask, which is not installed. Install Evenhand with its "
            "`cluster` extra, or omit the scheduler to run on this machine."
        )
    from distributed import KilledWorker

    with _connect_client(scheduler) as client:
        _check_workers(client, scheduler)
        token = _current_client.set(client)
        try:
            yield
        except KilledWorker:
            raise InputError(
                "Several workers died on the same job, most likely for lack of memory. See their "
                "logs, and raise their --memory-limit."
            ) from None
        except CancelledError:
            raise InputError(
                f"The scheduler at {scheduler} stopped or cancelled the jobs."
            ) from None
        finally:
            _current_client.reset(token)


def execute_jobs[Result](
    jobs: Iterable[Job[Result]], process_count: int | None = None
) -> Iterator[tuple[int, Result]]:
    """Yield the index and the result of each job, in order of completion.

    Outside `use_cluster` the jobs run in `process_count` local processes, by default one per core.
    """
    if (client := _current_client.get()) is None:
        import joblib

        parallel = joblib.Parallel(
            process_count or -1, return_as="generator_unordered", batch_size=1, max_nbytes=None
        )
        yield from parallel(joblib.delayed(_execute_job)(*item) for item in enumerate(jobs))
        return
    from distributed import as_completed

    # Dask would search a tuple or a dict for nested tasks, and not a `partial`.
    execute_job = partial(_execute_checked_job, hash_package())
    futures = [client.submit(partial(execute_job, *item), pure=False) for item in enumerate(jobs)]
    # `Future.result` blocks forever if the result was lost with the last worker, so Dask fetches
    # the results in the background.
    completed = as_completed(futures, loop=client.loop, with_results=True)
    del futures  # A worker keeps a result in memory for as long as its future is referenced.
    while not completed.is_empty():
        _wait_for_result(client, completed)
        _, result = next(completed)
        if isinstance(result, CancelledError):
            raise result
        yield result


def map_jobs[Argument, Result](
    function: Callable[[Argument], Result], arguments: Sequence[Argument]
) -> Iterator[Result]:
    """Yield `function(argument)` for each argument, in order, computed as by `execute_jobs`.

    Only a few jobs for each worker are submitted at a time, which bounds the pending results.
    Their warnings are reissued in this process.
    """
    jobs: list[Job] = [(_record_warnings, (function, argument), {}) for argument in arguments]
    for result, messages in _execute_in_order(jobs):
        for message in messages:
            warnings.warn(message, stacklevel=2)
        yield result


def has_cluster() -> bool:
    return _current_client.get() is not None


def _count_threads() -> int:
    """Return the number of worker threads in the current cluster, and at least 1."""
    client = _current_client.get()
    return max(sum(client.nthreads().values()), 1) if client else 1


def _wait_for_result(client: "Client", completed: "as_completed") -> None:
    """Block until a result is ready. Raise InputError after WORKER_TIMEOUT_SECONDS with no worker.

    Dask itself keeps the jobs queued until a worker joins, with no timeout.
    """
    checked_at = worker_seen_at = time.monotonic()
    while not completed.has_ready():
        time.sleep(RESULT_POLL_SECONDS)
        if time.monotonic() - checked_at < WORKER_POLL_SECONDS:
            continue
        try:
            has_workers = bool(client.nthreads())
        except OSError:  # The scheduler is unreachable, and the client will cancel the futures.
            has_workers = False
        checked_at = time.monotonic()
        if has_workers:
            worker_seen_at = checked_at
        elif checked_at - worker_seen_at > WORKER_TIMEOUT_SECONDS:
            raise InputError(
                f"The scheduler has had no workers for {WORKER_TIMEOUT_SECONDS} seconds, with "
                f"{completed.count()} job(s) unfinished. See the workers' logs, and start new ones "
                "with `dask worker`."
            )


def _execute_in_order[Result](jobs: Sequence[Job[Result]]) -> Iterator[Result]:
    import joblib

    worker_count = _count_threads() if has_cluster() else joblib.cpu_count()
    for window in batched(jobs, JOBS_PER_THREAD * worker_count):
        results = dict(execute_jobs(window, min(len(jobs), worker_count)))
        yield from (results.pop(index) for index in range(len(window)))


def _record_warnings[Argument, Result](
    function: Callable[[Argument], Result], argument: Argument
) -> tuple[Result, list[Any]]:
    with _WARNINGS_LOCK, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", EvenhandWarning)
        return function(argument), [warning.message for warning in caught]


def _execute_job[Result](index: int, job: Job[Result]) -> tuple[int, Result]:
    function, arguments, keywords = job
    return index, function(*arguments, **keywords)


def _execute_checked_job[Result](digest: str, index: int, job: Job[Result]) -> tuple[int, Result]:
    """Run `job` only with the same code. A worker can join after `_check_workers`."""
    if hash_package() != digest:
        raise InputError(f"A worker that joined the cluster {_OTHER_SOURCE}")
    return _execute_job(index, job)


@contextmanager
def _connect_client(scheduler: str) -> Iterator["Client"]:
    from distributed import Client

    try:
        client = Client(scheduler, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler} ({error}). Pass the address that "
            "`dask scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from None
    try:
        yield client
    finally:
        # If the scheduler stops during a submission, Dask iterates over its futures while they
        # change. `close` raises that RuntimeError, which would replace the error about the stop.
        with suppress(RuntimeError):
            client.close()


def _check_workers(client: "Client", scheduler: str) -> None:
    """Raise InputError unless there are workers, all with this version and source code.

    The results of another version would be cached under this version's key.
    """
    try:
        client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
    except TimeoutError:
        raise InputError(
            f"The scheduler at {scheduler} has no workers. Start some with `dask worker`."
        ) from None
    local_version = version("evenhand")
    for address, worker_version in client.run(version, "evenhand", on_error="return").items():
        # An OSError comes from a worker that has just died, and so receives no job.
        if worker_version != local_version and not isinstance(worker_version, OSError):
            raise InputError(
                f"The worker at {address} lacks Evenhand {local_version}. Install it there."
            )
    for address, digest in client.run(hash_package, on_error="return").items():
        if digest != hash_package() and not isinstance(digest, OSError):
            raise InputError(f"The worker at {address} {_OTHER_SOURCE}")
