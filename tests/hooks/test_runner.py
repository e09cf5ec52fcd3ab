"""The default runner, its worker process, and progress without a terminal."""

import logging
import os
import pickle
import warnings
from threading import Event

import numpy as np
import pytest
from kedro.io import DataCatalog
from kedro.pipeline import Node, Pipeline
from rich.console import Console

from evenhand.core.exceptions import EvenhandWarning, InputError
from evenhand.core.parameters.data import DataParameters
from evenhand.core.utils import progress
from evenhand.core.utils.mapped_file import map_file
from evenhand.hooks import runner
from evenhand.hooks.worker import CallSerializer, Worker


@pytest.fixture
def worker():
    worker = Worker([])
    yield worker
    worker.stop()


@pytest.fixture
def run_nodes(monkeypatch):
    monkeypatch.setattr(runner, "WORKER_IMPORTS", ())
    monkeypatch.setattr(runner, "_get_thread_count", lambda: 2)
    monkeypatch.setattr(runner, "_should_use_worker", lambda *_: True)
    monkeypatch.setattr(runner, "_has_large_cohort", lambda _: False)
    with runner.OverlappingRunner() as instance:
        yield lambda *nodes: instance.run(Pipeline(nodes), DataCatalog())


def test_worker_call_runs_in_another_process(worker):
    worker.call(print, "output that must not corrupt the reply", flush=True)
    assert worker.call(os.getpid) != os.getpid()


def test_worker_call_repeats_warnings_and_log_records(worker, caplog):
    with pytest.warns(EvenhandWarning, match="few rows"):
        worker.call(warnings.warn, "few rows", EvenhandWarning)
    worker.call(logging.getLogger("evenhand").warning, "inactive %s", "weight")
    assert caplog.messages == ["inactive weight"]


def test_worker_call_raises_input_error(worker):
    with pytest.raises(InputError, match="label"):
        worker.call(DataParameters.from_mapping, {})


def test_worker_call_runs_locally_after_process_death(worker):
    worker._process.kill()
    assert worker.call(os.getpid) == os.getpid()


def test_worker_exits_at_end_of_input(worker):
    worker._connection.close()
    assert worker._process.wait(timeout=60) is not None


def test_runner_overlaps_tagged_node_with_untagged_node(run_nodes, tmp_path):
    os.mkfifo(path := tmp_path / "pipe")  # Opening either end blocks until the other is open.
    outputs = run_nodes(
        Node(lambda: path, None, "path"),
        Node(lambda fifo: fifo.write_text(""), "path", "written"),
        Node(lambda: os.O_RDONLY, None, "flags"),
        Node(os.open, ["path", "flags"], "descriptor", tags=runner.WORKER_TAG),
        Node(lambda *values: len(values), ["written", "descriptor"], "count"),
    )
    assert outputs["count"].load() == 2


def test_runner_raises_error_of_tagged_node_and_skips_its_descendants(run_nodes):
    calls = []
    with pytest.raises(InputError, match="label"):
        run_nodes(
            Node(lambda: {}, None, "mapping"),
            Node(DataParameters.from_mapping, "mapping", "data", tags=runner.WORKER_TAG),
            Node(calls.append, "data", None),
        )
    assert not calls


def test_progress_prints_lines_without_terminal(monkeypatch):
    lines, is_printed = [], Event()
    monkeypatch.setattr(progress, "LINE_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(Console, "is_terminal", False)

    def record_line(_, line):
        lines.append(line)
        if "Step I 2/5" in line:
            is_printed.set()

    monkeypatch.setattr(Console, "out", record_line)
    with progress.show_progress():
        for step in progress.track_steps(5, "Step I"):
            assert step != 2 or is_printed.wait(timeout=60), lines


def test_call_serializer_sends_mapped_array_by_reference(tmp_path):
    values = np.arange(100_000.0).reshape(-1, 4)
    values.tofile(path := tmp_path / "values")
    view = np.ndarray(values.shape, values.dtype, map_file(path))[5::3, 1:]
    message = CallSerializer.dumps({"view": view, "copy": view[:2].copy()})
    assert len(message) < 2000
    restored = pickle.loads(message)
    np.testing.assert_array_equal(restored["view"], values[5::3, 1:])
    np.testing.assert_array_equal(restored["copy"], values[5:9:3, 1:])
