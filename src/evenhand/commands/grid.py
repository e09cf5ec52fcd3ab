"""`evenhand run --grid`: a run for each combination of some parameters' values."""

import re
from collections.abc import Mapping
from functools import reduce
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import click

from evenhand.commands import options

MAX_RUN_COUNT = 200
_FIXED_PARAMETERS = ("output", "scheduler")


def parse_grid(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict:
    """Return the values of each dotted parameter name. They are read as a YAML list."""
    grid = {}
    for name, text in options.parse_assignments(context, option, texts).items():
        import yaml

        try:
            grid[name] = yaml.safe_load(f"[{text}]")
        except yaml.YAMLError:
            raise click.BadParameter(f"{text!r} is not a list of values, as 0.02,0.05.") from None
        if name in _FIXED_PARAMETERS or name.partition(".")[0] == "source":
            raise click.BadParameter(f"{name} cannot vary.")
    return grid


def expand_grid(
    parameters: Mapping[str, Any], grid: Mapping[str, list[Any]]
) -> list[dict[str, Any]]:
    """Return the parameters of each run. Its output is a subdirectory named by its values."""
    from evenhand.hooks.configuration import merge_mappings

    if not 2 <= (run_count := prod(map(len, grid.values()))) <= MAX_RUN_COUNT:
        raise click.UsageError(
            f"--grid gives {run_count:,} run(s), and needs 2 to {MAX_RUN_COUNT}."
        )
    runs = {}
    for values in product(*grid.values()):
        settings = dict(zip(grid, values, strict=True))
        name = ",".join(f"{key.rpartition('.')[2]}={value}" for key, value in settings.items())
        output = str(Path(parameters["output"], re.sub(r"[^\w.,=-]+", "_", name)))
        layers = [_nest_value(key, value) for key, value in settings.items()]
        # Each run is one job, so it submits none of its own.
        runs[output] = merge_mappings(parameters, *layers, {"output": output, "scheduler": None})
    if len(runs) < run_count:
        raise click.UsageError("--grid repeats a value.")
    return list(runs.values())


def _nest_value(dotted_name: str, value: Any) -> dict[str, Any]:
    return reduce(lambda inner, key: {key: inner}, reversed(dotted_name.split(".")), value)
