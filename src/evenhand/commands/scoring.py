"""`evenhand predict`, `encode`, `reconstruct` and `export`: the uses of a saved model."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from evenhand.commands import options
from evenhand.core.exceptions import InputError

RECONSTRUCTION_RECIPES = ("default", "published", "baseline")


class OutputFileOption(click.Option):
    """An option whose help lists the writable extensions, on demand: `writers` imports pandas."""

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        from evenhand.core.io.writers import OUTPUT_EXTENSIONS

        self.help = f"File to write: {', '.join(OUTPUT_EXTENSIONS)}."
        return super().get_help_record(ctx)


model_argument = click.argument(
    "model", metavar="DIR", type=options.LocalPath(exists=True, file_okay=False)
)
output_file_option = click.option(
    "--out", cls=OutputFileOption, metavar="FILE", required=True, type=options.OUTPUT_FILE
)
keep_option = click.option(
    "--keep",
    metavar="COL",
    multiple=True,
    help="Copy this column of TABLE, such as an identifier, to the output. Repeatable.",
)
allow_out_of_range_option = click.option(
    "--allow-out-of-range",
    is_flag=True,
    help="Continue if a column lies mostly outside its training range.",
)


@click.command()
@model_argument
@click.argument("table", type=options.LocalPath(exists=True))
@output_file_option
@click.option(
    "--reasons",
    metavar="N",
    type=click.IntRange(0, 1000),
    default=0,
    help="Name up to N columns that counted most against each person.",
)
@click.option("--reason-details", is_flag=True, help="Add each reason's value and contribution.")
@click.option(
    "--config",
    type=options.INPUT_FILE,
    help="YAML whose `reasons:` block has your groups of columns and reason codes.",
)
@keep_option
@click.option(
    "--scheduler", metavar="ADDRESS", help="Score TABLE's files on this Dask scheduler's workers."
)
@allow_out_of_range_option
@options.add_reading_options
def predict(
    model: Path,
    table: Path,
    out: Path,
    reasons: int,
    reason_details: bool,
    config: Path | None,
    keep: tuple[str, ...],
    scheduler: str | None,
    allow_out_of_range: bool,
    **reading_options: Any,
) -> None:
    """Decide on each row of TABLE with the model in DIR.

    Writes a row for each row, in order: `favourable` (1 or 0) and its `probability`; for a number,
    `prediction`; for many classes, `prediction` and each `probability_<class>`. TABLE needs the
    model's features, in any order, and the score if the model corrects one. It may be a directory
    of Parquet files. A row without that score or most of its features gets empty values.
    """
    from evenhand.core.scoring.files import ScoringJob, predict_file
    from evenhand.core.scoring.reasons import ReasonLister

    if not reasons and (reason_details or config):
        raise click.UsageError("--reason-details and --config need --reasons N.")
    overrides = _read_reason_block(config) | ({"details": True} if reason_details else {})
    job = ScoringJob.from_paths(
        model,
        table,
        out,
        options.select_given_options(**reading_options),
        scheduler,
        allow_out_of_range,
    )
    lister = ReasonLister.from_saved_model(job.saved_model, reasons, overrides) if reasons else None
    summary = predict_file(job, lister, keep)
    if message := summary.format_incomplete_rows("get no decision"):
        click.echo(message)
    if unscored_count := summary.counts["unscored"]:
        click.echo(f"{unscored_count:,} row(s) have no score to correct, and get no decision.")
    is_binary = job.saved_model.get_component("classifier").explainer.model.task.name == "binary"
    key = "favourable" if is_binary else "predicted"
    click.echo(f"{summary.counts[key]:,} of {summary.row_count:,} rows are {key}. Wrote {out}")


def _read_reason_block(path: Path | None) -> dict[str, Any]:
    """Return the `reasons` block of a configuration file, which may also be that of a run."""
    block = options.read_config(path).get("reasons") if path else {}
    if not isinstance(block, dict):
        raise click.UsageError(f"{path} has no `reasons:` block with `groups:` or `codes:`.")
    return block


@click.command()
@model_argument
@options.table_argument
@output_file_option
@keep_option
@allow_out_of_range_option
@options.add_reading_options
def encode(
    model: Path,
    table: Path,
    out: Path,
    keep: tuple[str, ...],
    allow_out_of_range: bool,
    **reading_options: Any,
) -> None:
    """Replace each row of TABLE by a representation that hides its group.

    Writes `z0`, `z1` and so on, a row for each row, in order.
    """
    from evenhand.core.scoring.files import ScoringJob, encode_file

    job = ScoringJob.from_paths(
        model, table, out, options.select_given_options(**reading_options), None, allow_out_of_range
    )
    summary, certified_gap = encode_file(job, keep)
    if message := summary.format_incomplete_rows("are left blank"):
        click.echo(message)
    if certified_gap is not None:
        click.echo(
            "With 95% confidence, no model that sees only the z columns has a parity gap above "
            f"{certified_gap:.3f} on people like the training rows, between the groups that were "
            "large enough to constrain."
        )
    click.echo(f"Encoded {summary.row_count:,} rows. Wrote {out}")


@click.command()
@model_argument
@options.table_argument
@output_file_option
@click.option(
    "--recipe",
    type=click.Choice(RECONSTRUCTION_RECIPES),
    help="Default: the one that DIR was trained with. Every model also has `baseline`.",
)
@allow_out_of_range_option
@options.add_reading_options
def reconstruct(
    model: Path,
    table: Path,
    out: Path,
    recipe: Any,
    allow_out_of_range: bool,
    **reading_options: Any,
) -> None:
    """Change a few values of TABLE so that the groups' explanations agree.

    All other values and columns are written as they were, with TABLE's delimiter and encoding.
    """
    from evenhand.core.scoring.files import ScoringJob, reconstruct_file

    job = ScoringJob.from_paths(
        model, table, out, options.select_given_options(**reading_options), None, allow_out_of_range
    )
    summary = reconstruct_file(job, recipe)
    changed = summary.counts
    if message := summary.format_incomplete_rows("are left unchanged"):
        click.echo(message)
    for name, count in changed.most_common():
        click.echo(f"{name}: {count:,} changed")
    click.echo(f"Changed {changed.total():,} cells in {summary.row_count:,} rows. Wrote {out}")


@click.command()
@model_argument
@click.option(
    "--out",
    metavar="FILE",
    required=True,
    type=options.OUTPUT_FILE,
    help="The .onnx file to write.",
)
@click.option(
    "--allow-out-of-range",
    is_flag=True,
    help="Also give a decision to a row whose numbers are far outside the training range.",
)
def export(model: Path, out: Path, allow_out_of_range: bool) -> None:
    """Write the model in DIR as one ONNX file, to predict without Python.

    Each feature, and the score if the model corrects one, is an input of shape (rows, 1): float64
    for a number or days since 1970, and string for a category. The outputs are those of `predict`.
    """
    from evenhand.core.persistence.directory import find_model_directory, load_model

    if find_spec("onnx") is None:
        raise InputError("Exporting needs the onnx extra: pip install 'evenhand[onnx]'.")
    from evenhand.core.export.model import export_model

    if out.suffix.lower() != ".onnx":
        raise InputError(f"Cannot write {out}: its name must end in .onnx.")
    if out.resolve().is_relative_to(find_model_directory(model).resolve()):
        raise InputError(f"{out} is inside the model's directory. Choose another output path.")
    export_model(load_model(model), out, allow_out_of_range)
    click.echo(f"Wrote {out}")
    click.echo(
        "A row with no decision gets -1, NaN or empty text: check for it. The file sees each row "
        "alone, so check your columns' units with `evenhand predict` on a sample."
    )
