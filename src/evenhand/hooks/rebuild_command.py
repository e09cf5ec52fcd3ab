"""Format the `kedro run` command that rebuilds stale artifacts."""

import json
import shlex
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import click
from kedro.pipeline import Node, Pipeline


def format_rebuild_command(
    nodes: Collection[Node], pipelines: Mapping[str, Pipeline], run_params: Mapping[str, Any]
) -> str:
    """Return a command with the settings in `run_params`, for each pipeline with one of `nodes`."""
    context = click.get_current_context(silent=True)
    cli_options = context.params if context else {}
    options = {
        "--env": run_params["env"],
        "--conf-source": cli_options.get("conf_source"),
        "--config": cli_options.get("config"),
        "--params": ",".join(_format_assignments(run_params["runtime_params"])),
        "--pipelines": ",".join(
            name
            for name, pipeline in pipelines.items()
            if name != "__default__" and any(node in nodes for node in pipeline.nodes)
        ),
    }
    if context and context.get_parameter_source("params") is click.core.ParameterSource.DEFAULT_MAP:
        del options["--params"]  # They came from the --config file.
    arguments = (str(token) for option in options.items() if option[1] for token in option)
    return shlex.join(["kedro", "run", *arguments])


def _format_assignments(values: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            yield from _format_assignments(value, f"{prefix}{key}.")
        else:
            # Kedro parses each value as YAML, where only a quoted string is sure to stay a string.
            yield f"{prefix}{key}={json.dumps(value)}"
