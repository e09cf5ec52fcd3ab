"""The default runner, which overlaps independent nodes by calling some in a second process.

On a small table the nodes spend their time in Python, so threads would wait for each other.
Kedro's ParallelRunner imports PyTorch only once a node needs it, and runs hooks in its workers.
Here only a node's function moves: datasets and hooks stay in the session's process.
"""

import os
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial, update_wrapper
from threading import Condition
from typing import Any, Self

from kedro.pipeline import Node, Pipeline
from kedro.runner import SequentialRunner
from kedro.runner.task import Task

from evenhand.datasets.source import SourceDataset
from evenhand.hooks.worker import Worker

# The tag of the nodes that the worker may take. Their inputs and outputs must be picklable.
WORKER_TAG = "worker"
WORKER_IMPORTS = ("evenhand.core.training.reconstruction.trainer", "sklearn.cluster")
# Two nodes at once need more memory than one, which a larger table may not leave.
MAX_SOURCE_BYTES, MAX_COHORT_BYTES = 500_000_000, 300_000_000


class OverlappingRunner(SequentialRunner):
    """Runs the nodes in order, while a worker process takes those tagged `WORKER_TAG`.

    The worker exists only inside a `with` block, and imports its libraries while a session loads.
    """

    _worker: Worker | None = None

    def __enter__(self) -> Self:
        thread_count = _get_thread_count()
        # Windows cannot give a connection to a process as its standard input.
        is_available = os.name == "posix" and thread_count > 1
        self._worker = Worker(WORKER_IMPORTS, thread_count // 2) if is_available else None
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_worker()

    def _stop_worker(self) -> None:
        if self._worker:
            self._worker.stop()

    def _run(
        self, pipeline: Pipeline, catalog: Any, hook_manager: Any = None, run_id: str | None = None
    ) -> None:
        queue = _NodeQueue(pipeline, catalog)

        def run_node(node: Node, function: Callable[..., Any]) -> None:
            Task(node._copy(func=function), catalog, False, hook_manager, run_id).execute()
            self._logger.info("Completed node: %s", node.name)
            with queue.condition:
                self._release_datasets(node, catalog, queue.load_counts, pipeline)
                queue.mark_done(node)

        def feed_worker() -> None:
            try:
                while worker and (node := queue.take_node(for_worker=True)) is not None:
                    run_node(node, update_wrapper(partial(worker.call, node.func), node.func))
            except BaseException:
                queue.cancel()
                raise
            finally:
                self._stop_worker()

        worker = self._worker if self._worker and _should_use_worker(pipeline, catalog) else None
        with ThreadPoolExecutor(1) as pool:
            feeding = pool.submit(copy_context().run, feed_worker)
            try:
                while (node := queue.take_node(for_worker=False)) is not None:
                    run_node(node, node.func)
                feeding.result()
            finally:
                queue.cancel()
                self._stop_worker()


class _NodeQueue:
    """The nodes that have not started, which two threads take once their inputs exist."""

    def __init__(self, pipeline: Pipeline, catalog: Any) -> None:
        self.condition = Condition()
        self.load_counts = Counter(name for node in pipeline.nodes for name in node.inputs)
        self._catalog, self._dependencies = catalog, pipeline.node_dependencies
        # The session's process prefers the nodes that only it can run, and among those the
        # ones whose outputs other nodes wait for.
        self._pending = sorted(
            pipeline.nodes,
            key=lambda node: (
                WORKER_TAG in node.tags,
                bool(node.outputs) and not any(self.load_counts[name] for name in node.outputs),
            ),
        )
        self._done: set[Node] = set()

    def take_node(self, for_worker: bool) -> Node | None:
        """Wait for a node that can start. Return None if none is left for the caller."""
        with self.condition:
            while nodes := [n for n in self._pending if not for_worker or WORKER_TAG in n.tags]:
                if for_worker and _has_large_cohort(self._catalog):
                    break
                if node := next((n for n in nodes if self._dependencies[n] <= self._done), None):
                    self._pending.remove(node)
                    return node
                self.condition.wait()
        return None

    def mark_done(self, node: Node) -> None:
        with self.condition:
            self._done.add(node)
            self.condition.notify_all()

    def cancel(self) -> None:
        with self.condition:
            self._pending.clear()
            self.condition.notify_all()


def _get_thread_count() -> int:
    from evenhand.core.utils.threads import limit_blas_threads

    with limit_blas_threads() as thread_count:
        return thread_count


def _should_use_worker(pipeline: Pipeline, catalog: Any) -> bool:
    """Return whether `pipeline` has work to overlap on the CPU, and an input file small enough."""
    if sum(WORKER_TAG in node.tags for node in pipeline.nodes) < 2:
        return False
    table = catalog["table"] if "table" in pipeline.inputs() else None
    roots = table.list_files() if isinstance(table, SourceDataset) else []
    paths = [path for root in roots for path in (root, *root.rglob("*")) if path.is_file()]
    source_bytes = sum(path.stat().st_size for path in paths)
    return source_bytes <= MAX_SOURCE_BYTES and catalog.load("params:device") == "cpu"


def _has_large_cohort(catalog: Any) -> bool:
    """Return whether the parsed table exists and exceeds `MAX_COHORT_BYTES`."""
    path = catalog["cohort"].get_path()
    return bool(path.exists() and path.stat().st_size > MAX_COHORT_BYTES)
