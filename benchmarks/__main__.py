"""Run the benchmarks, or the named ones, and write their tables to docs/benchmarks.md."""

import argparse
import os
import re
import sys
import time
from importlib import import_module
from pathlib import Path

import pandas as pd

from benchmarks.studies import SMOKE_VARIABLE
from evenhand.core.utils.cluster import use_cluster

PAGE_PATH = Path(__file__).parents[1] / "docs" / "benchmarks.md"
# By job: its module, and the function that returns its tables by marker.
CLASSIFIER_JOBS = {
    "fit-time": ("fit_time", "make_tables"),
    "frontiers": ("frontiers", "make_tables"),
    "explanations": ("explanations", "make_classifier_table"),
    "small-auc": ("small_auc", "make_tables"),
    "selection-rates": ("selection_rates", "make_tables"),
    "simulations": ("simulations", "make_tables"),
    "confidence": ("confidence", "make_tables"),
    "monotone": ("monotone", "make_tables"),
    "weights": ("weights", "make_tables"),
    "ablation": ("ablation", "make_classifier_table"),
}
DEFAULT_JOBS = CLASSIFIER_JOBS | {
    "reconstruction": ("explanations", "make_reconstruction_table"),
    "reconstruction-trees": ("reconstruction", "make_trees_table"),
    "reconstruction-explainers": ("reconstruction", "make_explainer_table"),
    "ablation-reconstruction": ("ablation", "make_reconstruction_table"),
    "tasks": ("tasks", "make_parity_table"),
    "task-explanations": ("tasks", "make_explanation_table"),
    "task-time": ("tasks", "make_time_table"),
    "correction": ("correction", "make_correction_table"),
    "alternatives": ("correction", "make_alternatives_table"),
    "reasons": ("reasons", "make_tables"),
    "representation": ("representation", "make_adult_table"),
    "representation-others": ("representation", "make_other_table"),
    "representation-downstream": ("representation", "make_downstream_table"),
    "intervals": ("interval_coverage", "make_tables"),
    "drift": ("drift", "make_tables"),
    "task-intervals": ("task_intervals", "make_tables"),
    "speed": ("speed.jobs", "make_tables"),
    "streaming": ("streaming", "make_tables"),
    "gpu": ("gpu", "make_tables"),
}
JOBS = DEFAULT_JOBS | {"peers": ("peer_frontiers", "make_tables")}


def format_markdown(table: pd.DataFrame) -> str:
    def format_column(column: pd.Series) -> pd.Series:
        if column.dtype.kind == "f":
            digits = 2 if "%" in str(column.name) else 3
            column = column.map(lambda number: f"{number:.{digits}f}", na_action="ignore")
        return column.astype(object).fillna("")

    return table.apply(format_column).to_markdown(
        index=False, tablefmt="github", disable_numparse=True
    )


def update_page(name: str, text: str) -> None:
    """Replace the text between the markers of table `name`, or append it with new markers."""
    pattern = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    page = PAGE_PATH.read_text(encoding="utf-8")
    if not pattern.search(page):
        page += f"\n<!-- {name} -->\n<!-- end -->\n"
    PAGE_PATH.write_text(pattern.sub(lambda _: f"{text}\n", page, count=1), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="JOB",
        help=f"{', '.join(JOBS)}; classifier stands for the first {len(CLASSIFIER_JOBS)}",
    )
    parser.add_argument("--scheduler", help="a Dask cluster whose workers have this checkout")
    parser.add_argument(
        "--smoke", action="store_true", help="use one seed and a few rows, and write no table"
    )
    arguments = parser.parse_args()
    names = [
        job
        for name in arguments.names or DEFAULT_JOBS
        for job in (CLASSIFIER_JOBS if name == "classifier" else [name])
    ]
    if unknown := set(names) - set(JOBS):
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")
    if arguments.smoke:
        os.environ[SMOKE_VARIABLE] = "1"
    for name in names:
        start, (module_name, function_name) = time.perf_counter(), JOBS[name]
        with use_cluster(arguments.scheduler):
            tables = getattr(import_module(f"benchmarks.{module_name}"), function_name)()
        for title, table in tables.items():
            text = format_markdown(table)
            print(f"{title}\n{text}\n", flush=True)
            if not arguments.smoke:
                update_page(title, text)
        print(f"Ran {name} in {time.perf_counter() - start:.0f} s.", file=sys.stderr)


if __name__ == "__main__":
    main()
