"""A run's terminal output: progress bars, then a summary."""

import atexit
from collections.abc import Iterator
from contextlib import ExitStack
from threading import Lock
from typing import Any

import click
from kedro.framework.hooks import hook_impl
from kedro.io import DataCatalog
from kedro.pipeline import Node, Pipeline

from evenhand.core.utils.progress import show_progress, track_steps
from evenhand.core.utils.streams import replace_unencodable_output
from evenhand.hooks.lineage import find_artifacts


class ProgressHooks:
    def __init__(self) -> None:
        self._progress_bars = ExitStack()
        self._node_counter: Iterator[int] = iter(())
        self._running_nodes: dict[str, Iterator[int]] = {}
        self._counter_lock = Lock()  # Two threads must not advance one generator at once.
        # Kedro calls no hook after Ctrl-C, and the bars have hidden the cursor.
        atexit.register(self._close_progress_bars)

    @hook_impl(trylast=True)
    def before_pipeline_run(self, run_params: dict[str, Any], pipeline: Pipeline) -> None:
        self._close_progress_bars()
        # A forked worker would inherit the lock of the bars, possibly while it is held.
        if run_params["runner"] in ("SequentialRunner", "OverlappingRunner"):
            self._progress_bars.enter_context(show_progress())
            self._node_counter = track_steps(len(pipeline.nodes), "Whole run")
            next(self._node_counter, None)

    @hook_impl
    def before_node_run(self, node: Node) -> None:
        self._running_nodes[node.name] = track_steps(1, node.name)
        next(self._running_nodes[node.name])

    @hook_impl
    def after_node_run(self, node: Node) -> None:
        next(self._running_nodes.pop(node.name), None)
        with self._counter_lock:
            next(self._node_counter, None)

    @hook_impl
    def on_pipeline_error(self) -> None:
        self._close_progress_bars()

    @hook_impl(trylast=True)
    def after_pipeline_run(self, pipeline: Pipeline, catalog: DataCatalog) -> None:
        self._close_progress_bars()
        replace_unencodable_output()
        artifacts = find_artifacts(catalog)
        if "report" in pipeline.all_outputs():
            from evenhand.core.reporting.summary import format_summary

            click.echo(format_summary(catalog.load("metrics")))
            click.echo(f"\nResults: {artifacts['report'].private_directory.parent}")
        else:
            for name in sorted(artifacts.keys() & pipeline.all_outputs()):
                click.echo(f"{name}: {artifacts[name].get_path()}")

    def _close_progress_bars(self) -> None:
        self._node_counter = iter(())
        self._running_nodes.clear()
        self._progress_bars.close()
