"""`python -m benchmarks.speed [ROW]...`"""

import click

from benchmarks.speed.jobs import JOBS, make_tables


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(JOBS)))
def main(names: tuple[str, ...]) -> None:
    """Time the named rows, or all of them, and print them without changing the benchmark page."""
    for title, table in make_tables(names or tuple(JOBS)).items():
        click.echo(f"{title}\n{table.to_markdown(index=False, disable_numparse=True)}\n")


main()
