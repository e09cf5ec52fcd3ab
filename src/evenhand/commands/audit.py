"""`evenhand audit`: the report for a table of decisions that were made elsewhere."""

import warnings
from pathlib import Path
from typing import Any

import click

from evenhand.commands import options
from evenhand.core.exceptions import EvenhandWarning


def _parse_cuts(context: click.Context, option: click.Parameter, cuts: tuple[str, ...]) -> dict:
    medians = {cut.rpartition("=")[0] for cut in cuts if cut.lower().endswith("=median")}
    others = tuple(cut for cut in cuts if not cut.lower().endswith("=median"))
    edges = options.parse_cuts(context, option, others)
    if conflicts := medians & edges.keys():
        raise click.BadParameter(f"column {min(conflicts)!r} is given both edges and the median.")
    return edges | dict.fromkeys(sorted(medians), "median")


@click.command(
    cls=options.TargetsCommand,
    sections={
        "--decision": "Decisions and outcomes",
        "--sensitive": "Groups",
        "--period": "Monitoring",
        "--max-parity-gap": "Targets",
        "--out": "Files",
    },
)
@options.table_argument
@click.option("--decision", metavar="COL", help="Column of decisions, classes or predictions.")
@click.option(
    "--favourable",
    metavar="VALUE",
    multiple=True,
    help="The decision's favourable value. Repeatable.",
)
@click.option(
    "--score",
    metavar="COL",
    multiple=True,
    help="Column of a numeric score. With no --decision, a score above the median is favourable. "
    "For multiclass, repeat it for each class's probability.",
)
@click.option(
    "--score-direction",
    type=click.Choice(["higher", "lower"]),
    help="Which scores are favourable. Default: as the decisions show, or else higher.",
)
@click.option("--label", metavar="COL", help="Column of true outcomes, for the error rates.")
@click.option(
    "--label-favourable",
    metavar="VALUE",
    multiple=True,
    help="The label's favourable value. Repeatable. Default: as --favourable.",
)
@options.task_option
@click.option(
    "--cut",
    metavar="COL=EDGE[,EDGE...]|median",
    multiple=True,
    callback=_parse_cuts,
    help="Turn a numeric column into bins: age=40 gives <40 and >=40, and score=median gives "
    "<=median and >median.",
)
@options.id_option
@options.weight_option
@options.sensitive_option
@click.option(
    "--group-probability",
    metavar="NAME=COL",
    multiple=True,
    callback=options.parse_assignments,
    help="Column of the probability of being in a group, in place of --sensitive. Repeatable.",
)
@options.grouping_option
@options.reference_option
@click.option(
    "--min-group-fraction",
    metavar="F",
    type=float,
    help="List a group with a smaller share of the rows, but leave it out of the verdict.",
)
@click.option("--period", metavar="COL", help="Column of dates or periods, to test for drift.")
@click.option(
    "--period-unit",
    type=click.Choice(["day", "week", "month", "quarter", "year"]),
    help="The period that dates are grouped by. Default: chosen from their range.",
)
@options.margin_option
@options.check_option
@options.output_directory_option
@options.config_option
@options.scheduler_option
@options.add_reading_options
def audit(
    table: Path,
    out: Path,
    config: Path | None,
    check: bool,
    scheduler: str | None,
    **option_values: Any,
) -> None:
    """Measure the decisions or scores in TABLE; write report.html, metrics.json and tables.xlsx.

    With no target named, the targets are a parity gap of 0.05 and, for binary decisions, an impact
    ratio of 0.8. Nothing is trained, so --margin has no effect. --config takes a run's file, of
    which `data` and `targets` apply.
    """
    from evenhand.core.evaluation.verdict import passes_check
    from evenhand.core.io.chunks import ChunkedTable
    from evenhand.core.parameters.audit import AuditConfig
    from evenhand.core.parameters.targets import Targets
    from evenhand.core.reporting.audit_files import write_results
    from evenhand.core.reporting.audit_tables import build_audit_tables
    from evenhand.core.reporting.figures import draw_figures
    from evenhand.core.reporting.html import render_report
    from evenhand.core.reporting.summary import format_summary
    from evenhand.core.streaming.audit import audit_file
    from evenhand.core.utils.cluster import use_cluster
    from evenhand.core.utils.digests import hash_path
    from evenhand.core.utils.text import make_name_key

    options.check_output_directory(out, table)
    audit_config = AuditConfig.from_mapping(options.read_config(config))
    targets = audit_config.targets.replace(
        **options.select_given_options(
            **{key: option_values.pop(key, None) for key in Targets.model_fields}
        )
    )
    overrides = options.select_given_options(**option_values)
    parameters = audit_config.data.apply_options(overrides)
    # A run's configuration always names a label, which a table of decisions need not have.
    is_label_optional = "label" not in overrides and audit_config.data.decision is None
    required_parameters = parameters.drop_label() if is_label_optional else parameters
    chunked_table = ChunkedTable.open(table, required_parameters.columns, parameters)
    if (
        is_label_optional
        and parameters.label
        and make_name_key(parameters.label) not in map(make_name_key, chunked_table.columns)
    ):
        warnings.warn(
            f"The table has no column {parameters.label!r} (data.label in --config), so the audit "
            "has no true outcomes.",
            EvenhandWarning,
            stacklevel=1,
        )
        parameters = required_parameters
    with use_cluster(scheduler or audit_config.scheduler):
        metrics = audit_file(chunked_table, parameters, targets, {table.name: hash_path(table)})
    report_html = render_report(metrics, draw_figures(metrics))
    write_results(metrics, report_html, build_audit_tables(metrics), out, [table])
    click.echo(f"{format_summary(metrics)}\n\nResults: {out}")
    if check and not passes_check(metrics):
        raise SystemExit(1)
