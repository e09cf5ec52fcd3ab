"""`evenhand run`: the Kedro pipelines on a user's own table, from any directory."""

import os
from pathlib import Path
from threading import Lock
from typing import Any

import click

from evenhand.commands import options
from evenhand.commands.compare import compare
from evenhand.commands.grid import expand_grid, parse_grid
from evenhand.commands.scoring import RECONSTRUCTION_RECIPES
from evenhand.core.utils.resources import PACKAGED_CONF

READING_OPTIONS = ("decimal", "day_first", "sheet", "encoding")
DATA_OPTIONS = (
    "label",
    "task",
    "favourable",
    "score",
    "sensitive",
    "drop",
    "keep",
    "id",
    "weight",
    "cut",
    "allow_out_of_range",
    *READING_OPTIONS,
)
POLICY_OPTIONS = ("threshold", "selection_rate", "costs")
# Kedro's configuration is global, and a Dask worker can have several threads.
_SESSION_LOCK = Lock()
HELP_SECTIONS = {
    "--label": "Table and columns",
    "--max-parity-gap": "Targets",
    "--threshold": "Decisions (at most one of the first three)",
    "--out": "Run",
    "--decimal": "Ambiguous files",
    "--help": "Other",
}


def _parse_costs(_: click.Context, __: click.Parameter, text: str | None) -> list[float] | None:
    if text is None:
        return None
    try:
        false_positive, false_negative = map(float, text.split(","))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not two numbers FP,FN, as in 5,1.") from None
    return [false_positive, false_negative]


@click.command(cls=options.TargetsCommand, sections=HELP_SECTIONS)
@options.table_argument
@click.option("--label", metavar="COL", help="Column that holds the outcome.")
@options.task_option
@click.option(
    "--favourable", metavar="VALUE", multiple=True, help="The label's favourable value. Repeatable."
)
@options.sensitive_option
@click.option(
    "--score",
    metavar="COL",
    multiple=True,
    help="Correct the existing model whose output is in COL: the favourable outcome's probability "
    "or the predicted number. For multiclass, repeat it for each class's probability.",
)
@click.option(
    "--test",
    type=options.LocalPath(exists=True),
    metavar="TABLE",
    help="Test rows. Default: a fifth of TABLE.",
)
@click.option("--drop", metavar="COL", multiple=True, help="Column to exclude. Repeatable.")
@click.option(
    "--keep",
    metavar="COL",
    multiple=True,
    help="Column to use although it would be excluded, such as race. Repeatable.",
)
@click.option(
    "--allow-out-of-range",
    is_flag=True,
    default=None,
    help="Continue if a column of the --test table lies mostly outside its training range.",
)
@options.id_option
@options.weight_option
@options.cut_option
@options.margin_option
@click.option(
    "--confidence",
    metavar="C",
    type=float,
    help="Certify that the targets hold on the population with this probability, as 0.95.",
)
@options.grouping_option
@options.reference_option
@click.option(
    "--threshold", metavar="P", type=float, help="Favourable above this probability. Default: 0.5."
)
@click.option(
    "--selection-rate", metavar="R", type=float, help="Favourable for this fraction of people."
)
@click.option(
    "--costs",
    metavar="FP,FN",
    callback=_parse_costs,
    help="Costs of a false positive and a false negative. Positive means favourable.",
)
@click.option(
    "--monotone",
    metavar="COL=increasing|decreasing",
    multiple=True,
    callback=options.parse_assignments,
    help="The favourable score never moves the other way as COL rises. Repeatable.",
)
@click.option(
    "--candidate",
    metavar="N",
    type=int,
    help="Deliver candidate N of the frontier; 0 is unconstrained. Default: selected.",
)
@click.option(
    "--reconstruction-recipe",
    type=click.Choice(RECONSTRUCTION_RECIPES),
    help="Wang and Wu's continuous autoencoder (published), or their L1 + L2 baseline.",
)
@options.output_directory_option
@click.option(
    "--recipe",
    type=click.Choice(["default", "published"]),
    help="`published` trains Gurovich et al.'s Eq. 11 as written: slow, and it enforces no target.",
)
@click.option("--seed", metavar="N", type=int, help="The same seed gives the same model.")
@click.option(
    "--sample-rows",
    metavar="N",
    type=int,
    help="Train on a sample of about N rows, and test on all held-out rows. Default: a million, "
    "if TABLE is over the size limits.",
)
@click.option(
    "--grid",
    metavar="PARAMETER=VALUE,VALUE...",
    multiple=True,
    callback=parse_grid,
    help="Run every combination, as of seed=0,1,2, each in a subdirectory, and compare them. "
    "Repeatable.",
)
@options.scheduler_option
@options.config_option
@options.check_option
@options.add_reading_options
def run(
    table: Path,
    out: Path,
    test: Path | None,
    seed: int | None,
    sample_rows: int | None,
    grid: dict[str, list[Any]],
    scheduler: str | None,
    config: Path | None,
    check: bool,
    **option_values: Any,
) -> None:
    """Train a fair model on TABLE, and write it with its report to DIR.

    With no target named, the targets are a parity gap of 0.05 and an impact ratio of 0.8; for
    multiclass and regression, the parity gap alone.
    DIR/private holds people's rows; the rest of DIR can be shared.
    """
    options.check_output_directory(out, table, test)
    _configure_logging()
    from evenhand.core.utils.cluster import execute_jobs, use_cluster
    from evenhand.hooks.configuration import load_parameters, merge_mappings

    data = options.select_given_options(**{name: option_values.pop(name) for name in DATA_OPTIONS})
    decision = _pop_decision_options(option_values)
    reconstruction = options.select_given_options(recipe=option_values.pop("reconstruction_recipe"))
    disentanglement = options.select_given_options(recipe=option_values.pop("recipe"))
    source = options.select_given_options(
        table=str(table.resolve()), test_table=test and str(test.resolve())
    )
    parameters = merge_mappings(
        options.read_config(config),
        options.select_given_options(
            seed=seed,
            sample_rows=sample_rows,
            scheduler=scheduler,
            data=data,
            decision=decision,
            reconstruction=reconstruction,
            disentanglement=disentanglement,
            targets=options.select_given_options(**option_values),
        ),
        {"source": source, "output": str(out.resolve())},
    )
    _check_required_options(parameters.get("data"))
    runs = expand_grid(parameters, grid) if grid else [parameters]
    for each in runs:
        load_parameters("base", each)  # The session would not preserve ParameterError's type.
    # A single run connects again when it has jobs. This reports a wrong address before training.
    with use_cluster(parameters.get("scheduler")):
        jobs: list[Any] = [(_run_exclusively, (each,), {}) for each in runs]
        results = [metrics for _, metrics in execute_jobs(jobs, 1)] if grid else []
    if grid:
        directories = tuple(Path(each["output"]) for each in runs)
        click.get_current_context().invoke(compare, directories=directories, out=out)
    else:
        results = [_run_pipelines(parameters)]
    if check:
        from evenhand.core.evaluation.verdict import passes_check

        raise SystemExit(0 if all(map(passes_check, results)) else 1)


def _configure_logging() -> None:
    # Kedro reads this once, on import. It would otherwise use ./conf/logging.yml.
    os.environ.setdefault("KEDRO_LOGGING_CONFIG", str(PACKAGED_CONF / "logging.yml"))


def _check_required_options(data: object) -> None:
    """Raise UsageError for the first role that the `data` block lacks."""
    data = data if isinstance(data, dict) else {}
    for name in ("label", "favourable", "sensitive"):
        if name in data or (name == "favourable" and data.get("task", "binary") != "binary"):
            continue
        advice = " For a label of many classes or a number, give --task multiclass or regression."
        raise click.UsageError(
            f"Missing option '--{name}' (or data.{name} in --config)."
            + (advice if name == "favourable" else "")
        )


def _pop_decision_options(option_values: dict[str, Any]) -> dict[str, Any]:
    """Return the `decision` block. A policy option replaces whichever policy --config sets."""
    names = (*POLICY_OPTIONS, "monotone", "candidate")
    decision = options.select_given_options(**{name: option_values.pop(name) for name in names})
    policies = [f"--{name.replace('_', '-')}" for name in POLICY_OPTIONS if name in decision]
    if len(policies) > 1:
        raise click.UsageError(f"{' and '.join(policies)} are alternatives; give only one of them.")
    return dict.fromkeys(POLICY_OPTIONS if policies else ()) | decision


def _run_exclusively(parameters: dict[str, Any]) -> dict[str, Any]:
    with _SESSION_LOCK:
        return _run_pipelines(parameters)


def _run_pipelines(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return this run's metrics, even if another run has since published to the same output."""
    _configure_logging()
    from kedro.framework.project import configure_project

    from evenhand.hooks.session import EvenhandSession

    configure_project("evenhand")
    session = EvenhandSession.create(
        project_path=Path.cwd(),
        conf_source=str(PACKAGED_CONF),
        env="base",
        runtime_params=parameters,
    )
    with session:
        session.run()
        return session.load_context().catalog.load("metrics", version=session.session_id)
