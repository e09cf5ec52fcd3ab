"""A session that completes partial pipelines, and reports invalid input without a traceback."""

import os
import re
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import click
from kedro.framework.project import pipelines
from kedro.framework.session import KedroSession
from kedro.io import DatasetError, DatasetNotFoundError
from kedro.pipeline import Pipeline

from evenhand.core.exceptions import InputError
from evenhand.core.utils.garbage_collection import raise_gc_threshold
from evenhand.core.utils.paths import format_os_error
from evenhand.hooks.runner import OverlappingRunner

# How Python and safetensors write an errno. An exception from one of ParallelRunner's workers
# arrives without its cause, and safetensors raises no OSError, so only this text has the errno.
_ERRNO_TEXT = re.compile(r"(?:\[Errno|\(os error) (\d+)")
# The options of `KedroSession.run` that select nodes, with their names in `Pipeline.filter`.
_FILTER_OPTIONS = {
    "tags": "tags",
    "node_names": "node_names",
    "from_nodes": "from_nodes",
    "to_nodes": "to_nodes",
    "from_inputs": "from_inputs",
    "to_outputs": "to_outputs",
    "namespaces": "node_namespaces",
}
_RUNNER_OPTIONS = ("runner", "runner_params", "is_async")


class CliInputError(click.ClickException, InputError):
    """Invalid input, which Kedro's command line prints without a traceback."""

    exit_code = 2


class EvenhandSession(KedroSession):
    @raise_gc_threshold()
    def run(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        try:
            if arguments:
                return super().run(*arguments, **options)
            with _select_runner(options) as runner:
                return super().run(**self._add_producers(options) | {"runner": runner})
        except Exception as error:
            message = _find_user_message(error)
            if message is None:
                raise
            raise CliInputError(message) from None

    def _add_producers(self, options: dict[str, Any]) -> dict[str, Any]:
        """Extend the nodes that `options` select by those that compute their memory inputs.

        Kedro would reject a selection such as `--from-nodes select_model`, because the result of
        step II is not stored.
        """
        names = options.get("pipeline_names") or [options.get("pipeline_name") or "__default__"]
        if any(name not in pipelines for name in names):
            return options  # Kedro reports the unknown name.
        filters = {name: options.get(option) for option, name in _FILTER_OPTIONS.items()}
        selected = sum((pipelines[name] for name in names), Pipeline([])).filter(**filters)
        project = pipelines["__default__"]
        if not selected.inputs() & project.all_outputs():
            return options
        catalog = self.load_context().catalog
        memory_names = {name for name in project.all_outputs() if name not in catalog}
        if not selected.inputs() & memory_names:
            return options
        while missing_names := selected.inputs() & memory_names:
            selected += project.only_nodes_with_outputs(*missing_names)
        return (
            options
            | dict.fromkeys(["pipeline_name", *_FILTER_OPTIONS])
            | {
                "pipeline_names": [*names, "__default__"],
                "node_names": [node.name for node in selected.nodes],
            }
        )


def _select_runner(options: dict[str, Any]) -> AbstractContextManager[Any]:
    """Return the caller's runner, or `OverlappingRunner` if neither it nor the user chose one."""
    runner, context = options.get("runner"), click.get_current_context(silent=True)
    # `kedro run` passes a SequentialRunner even without --runner.
    cli_options = context.params if context else {}
    is_cli_default = "runner" in cli_options and not any(map(cli_options.get, _RUNNER_OPTIONS))
    return OverlappingRunner() if runner is None or is_cli_default else nullcontext(runner)


def _find_user_message(error: BaseException) -> str | None:
    """Return the message for invalid input or a failed system call, even if Kedro wrapped it."""
    if isinstance(error, InputError | DatasetNotFoundError):
        return str(error)
    if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
        return format_os_error(error)
    if error.__cause__ and (message := _find_user_message(error.__cause__)):
        return message
    if isinstance(error, DatasetError) and (match := _ERRNO_TEXT.search(str(error))):
        return format_os_error(OSError(int(match[1]), os.strerror(int(match[1]))))
    return None
