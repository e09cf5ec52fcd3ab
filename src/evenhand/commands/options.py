"""Options that several commands share."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from evenhand.core.exceptions import InputError
from evenhand.core.utils.paths import expand_local_path


class LocalPath(click.Path):
    """A `click.Path` that returns a `Path`, expands `~` and rejects a URL."""

    def __init__(self, **constraints: Any) -> None:
        super().__init__(path_type=Path, **constraints)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return super().convert(expand_local_path(value), param, ctx)
        except InputError as error:
            self.fail(str(error), param, ctx)


INPUT_FILE = LocalPath(exists=True, dir_okay=False)
OUTPUT_FILE = LocalPath(dir_okay=False)


def parse_cuts(_: click.Context, __: click.Parameter, cuts: tuple[str, ...]) -> dict:
    edges_by_column: dict[str, list[float]] = {}
    for cut in cuts:
        column, _sign, text = cut.rpartition("=")
        try:
            edges = [float(edge) for edge in text.split(",")]
        except ValueError:
            edges = [math.nan]
        if not column or not all(map(math.isfinite, edges)):
            raise click.BadParameter(f"{cut!r} is not COL=EDGE[,EDGE...], as in age=25,60.")
        edges_by_column[column] = sorted({*edges_by_column.get(column, []), *edges})
    return edges_by_column


def parse_assignments(_: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict:
    """Return the values of a repeatable COL=VALUE option by column. VALUE may contain `=`."""
    values: dict[str, str] = {}
    for text in texts:
        column, _sign, value = text.partition("=")
        if not column or not value:
            raise click.BadParameter(f"{text!r} is not {option.metavar}.")
        if values.setdefault(column, value) != value:
            raise click.BadParameter(f"column {column!r} is given two different values.")
    return values


table_argument = click.argument("table", type=LocalPath(exists=True))

sensitive_option = click.option(
    "--sensitive",
    metavar="COL",
    multiple=True,
    help="Column that holds the group. Repeat it for intersectional groups.",
)

task_option = click.option(
    "--task",
    type=click.Choice(["binary", "multiclass", "regression"]),
    help="Whether the outcome is favourable or not, a class, or a number. Default: binary.",
)

cut_option = click.option(
    "--cut",
    metavar="COL=EDGE[,EDGE...]",
    multiple=True,
    callback=parse_cuts,
    help="Turn a numeric label or sensitive column into bins: age=40 gives <40 and >=40.",
)

output_directory_option = click.option(
    "--out",
    metavar="DIR",
    required=True,
    type=LocalPath(file_okay=False),
    help="Directory for the results.",
)

id_option = click.option(
    "--id",
    metavar="COL",
    help="Rows with the same value in this column are one person. Default: detected.",
)

weight_option = click.option(
    "--weight", metavar="COL", help="Column of row weights. A row of weight 0 is left out."
)

grouping_option = click.option(
    "--grouping",
    type=click.Choice(["intersections", "separate", "both"]),
    help="How several sensitive columns are compared. Default: intersections.",
)

reference_option = click.option(
    "--reference",
    "reference_groups",
    metavar="COL=VALUE",
    multiple=True,
    callback=parse_assignments,
    help="Take gaps and ratios against this group, as race=White. Repeatable.",
)

config_option = click.option(
    "--config",
    type=INPUT_FILE,
    help="YAML laid out like conf/base/parameters.yml. Options override it.",
)

scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Use the workers of this Dask scheduler."
)

check_option = click.option(
    "--check", is_flag=True, help="Exit with 1 if an estimate misses its target or is undefined."
)


margin_option = click.option(
    "--margin", metavar="STANDARD_ERRORS", type=float, help="How far inside each target to aim."
)


class TargetsCommand(click.Command):
    """A command with an option for each metric's limit, listed before its `margin_option`.

    The options are named like the fields of `Targets`. They are created on first use, because the
    metric registry imports NumPy, which `evenhand --help` does not need.

    `sections` gives, by option, the title of the section of `--help` that starts there.
    """

    def __init__(self, *args: Any, sections: Mapping[str, str] | None = None, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self.sections = sections or {}

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        title = "Options"
        records: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            title = self.sections.get(parameter.opts[-1], title)
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                records.setdefault(title, []).append(record)
        for title, section_records in records.items():
            with formatter.section(title):
                formatter.write_dl(section_records)

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        from evenhand.core.metrics.fairness import METRICS

        names = [parameter.name for parameter in self.params]
        index = names.index("margin")
        self.params[index:index] = [
            click.Option(
                [f"--{metric.parameter_name.replace('_', '-')}"],
                metavar="X",
                type=float,
                help=f"Limit on the {metric.name}: {metric.description}.",
            )
            for metric in METRICS.values()
            if metric.parameter_name not in names
        ]
        return super().get_params(ctx)


def add_reading_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add an option for each field of `ReadingParameters`, which resolve an ambiguous file."""
    for option in (
        click.option("--encoding", metavar="NAME", help="Encoding of a text file, as cp1250."),
        click.option("--sheet", metavar="NAME", help="Sheet of a workbook."),
        click.option("--day-first/--month-first", default=None, help="Order of dates like 01/02."),
        click.option("--decimal", type=click.Choice([".", ","]), help="Decimal mark."),
    ):
        command = option(command)
    return command


def select_given_options(**values: Any) -> dict[str, Any]:
    """Return the `values` that the user set, with those of repeatable options as lists."""
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in values.items()
        if value not in (None, (), {})
    }


def read_config(path: Path | None) -> dict[str, Any]:
    """Return the blocks of parameters in the YAML file `path`, or {} if `path` is None."""
    if path is None:
        return {}
    import yaml

    try:
        config = yaml.safe_load(path.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML (quote values like '>50K'): {error}") from None
    if not isinstance(config, dict):
        raise InputError(f"{path} must hold blocks of parameters, such as `data:` or `targets:`.")
    return config


def check_output_directory(output_directory: Path, *table_paths: Path | None) -> None:
    """Raise UsageError if the results would become files of a directory in `table_paths`."""
    for path in table_paths:
        if path and path.is_dir() and output_directory.resolve().is_relative_to(path.resolve()):
            raise click.UsageError(f"--out {output_directory} is inside the table {path}.")
