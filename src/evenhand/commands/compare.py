"""`evenhand compare`: several runs or audits side by side."""

from pathlib import Path

import click

from evenhand.commands import options


@click.command()
@click.argument(
    "directories",
    metavar="DIR DIR [DIR ...]",
    nargs=-1,
    type=options.LocalPath(exists=True, file_okay=False),
)
@options.output_directory_option
def compare(directories: tuple[Path, ...], out: Path) -> None:
    """Set runs or audits side by side, with the parameters that differ.

    Each DIR was the --out of a run or an audit, of any release. The results are report.html,
    metrics.json and tables.xlsx.
    """
    from evenhand.core.reporting import side_by_side
    from evenhand.core.reporting.audit_files import write_results

    if len(directories) < 2:
        raise click.UsageError(f"Name at least two directories, not {len(directories)}.")
    comparison = side_by_side.compare_directories(directories)
    tables = side_by_side.build_comparison_tables(comparison)
    write_results(comparison, side_by_side.render_comparison(comparison), tables, out)
    click.echo(f"{side_by_side.format_comparison(comparison)}\n\nResults: {out}")
