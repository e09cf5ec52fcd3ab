"""Every speed job by name, and the tables that they fill."""

import sys
import time
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.speed import features, peers, targets
from benchmarks.speed.context import BenchmarkContext
from benchmarks.speed.timing import ResultRow

# By job name: the table that the job fills, and its function.
JOBS = {
    "small-run": ("speed", targets.time_small_run),
    "first-kedro-run": ("speed", targets.time_first_kedro_run),
    "warm-kedro-run": ("speed", targets.time_warm_kedro_run),
    "wide-run": ("speed", targets.time_wide_run),
    "large-run": ("speed", targets.time_large_run),
    "predict": ("speed", targets.time_predict),
    "predict-proba": ("speed", targets.time_predict_proba),
    "audit": ("speed", targets.time_audit),
    "estimators": ("speed-estimators", features.time_estimators),
    "commands": ("speed-commands", features.time_commands),
    "encoder": ("speed-peers", peers.time_encoder),
    "explain": ("speed-peers", peers.time_explain),
}


def make_tables(names: Sequence[str] = tuple(JOBS)) -> dict[str, pd.DataFrame]:
    """Return the tables by marker. Times are wall-clock times, so use an idle machine.

    A job that raises gets a row that says so, and the other jobs still run.
    """
    rows: dict[str, list[ResultRow]] = {}
    with TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        context = BenchmarkContext(Path(directory))
        for name in names:
            (title, job), start = JOBS[name], time.perf_counter()
            try:
                job_rows = job(context)
            except Exception:
                traceback.print_exc()
                job_rows = [{"Job": f"`{name}` failed"}]
            rows.setdefault(title, []).extend(job_rows)
            seconds = time.perf_counter() - start
            print(f"Timed {name} in {seconds:.0f} s:", *job_rows, sep="\n  ", file=sys.stderr)
    return {title: pd.DataFrame(table_rows).fillna("") for title, table_rows in rows.items()}
