"""The jobs that have a target, each timed in this checkout and in the earlier release."""

from collections.abc import Sequence

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

from benchmarks.peers import make_boosted_trees
from benchmarks.speed import probes
from benchmarks.speed.context import SMALL_SHAPE, BenchmarkContext
from benchmarks.speed.installation import DEFAULT_TIMEOUT, RELEASE_COMMIT
from benchmarks.speed.timing import (
    REPEATS,
    ResourceUsage,
    ResultRow,
    format_boolean,
    format_duration,
    format_memory,
)

RELEASE_WIDE_TIMEOUT = 75  # seconds; the release does not finish the wide table in 6 minutes
MIN_SPEEDUP_OVER_TREES = 5


def make_row(job: str, usages: Sequence[ResourceUsage], target: ResourceUsage) -> ResultRow:
    """Return the row of `usages`: this checkout's, and then the release's if there is one."""
    current, *releases = usages
    is_met = current.is_finished and current.seconds <= target.seconds
    limits = [format_duration(target.seconds)]
    if target.gigabytes and current.gigabytes:
        is_met &= current.gigabytes <= target.gigabytes
        limits.append(format_memory(target.gigabytes))
    row = {
        "Job": job,
        "Target": ", ".join(limits),
        "Measured": str(current),
        "Met": format_boolean(is_met),
    }
    for release in releases:
        ratio = f"{'' if release.is_finished else 'over '}{release.seconds / current.seconds:.1f}"
        row |= {
            f"Release {RELEASE_COMMIT}": str(release),
            "Times as fast": ratio if current.is_finished else "",
        }
    return row


def time_first_kedro_run(context: BenchmarkContext) -> list[ResultRow]:
    usages = [each.first_run_usage for each in context.installations]
    return [make_row("First `kedro run`, Adult", usages, ResourceUsage(25))]


def time_warm_kedro_run(context: BenchmarkContext) -> list[ResultRow]:
    time_first_kedro_run(context)
    usages = [each.time_kedro_run("warm") for each in context.installations]
    return [make_row("Warm `kedro run`, Adult", usages, ResourceUsage(20))]


def time_small_run(context: BenchmarkContext) -> list[ResultRow]:
    return _time_runs(context, SMALL_SHAPE, ResourceUsage(8))


def time_wide_run(context: BenchmarkContext) -> list[ResultRow]:
    return _time_runs(context, (300, 2000), ResourceUsage(60), RELEASE_WIDE_TIMEOUT)


def time_large_run(context: BenchmarkContext) -> list[ResultRow]:
    return _time_runs(context, (1_000_000, 30), ResourceUsage(50, 2))


def _time_runs(
    context: BenchmarkContext,
    shape: tuple[int, int],
    target: ResourceUsage,
    release_timeout: int = DEFAULT_TIMEOUT,
) -> list[ResultRow]:
    table_path = context.write_generated_table(shape)
    usages = [
        context.time_run(installation, table_path, timeout=timeout)
        for installation, timeout in zip(
            context.installations, (DEFAULT_TIMEOUT, release_timeout), strict=False
        )
    ]
    return [make_row(f"`evenhand run`, {shape[0]:,} rows by {shape[1]:,} columns", usages, target)]


def time_predict(context: BenchmarkContext) -> list[ResultRow]:
    time_small_run(context)
    table_path = context.write_generated_table(SMALL_SHAPE)
    usages = [
        min(context.time_scoring_command(each, "predict", table_path) for _ in range(REPEATS))
        for each in context.installations
    ]
    job = f"`evenhand predict`, {SMALL_SHAPE[0]:,} rows"
    return [make_row(job, usages, ResourceUsage(0.9, 0.2))]


def time_predict_proba(context: BenchmarkContext) -> list[ResultRow]:
    """The target for a million rows is a fraction of the time of a boosted-tree pipeline."""
    context.adult_table.to_parquet(table_path := context.directory / "adult.parquet")
    large, single = zip(
        *(each.run_probe("time_predict_proba", table_path) for each in context.installations),
        strict=True,
    )
    X, y, _ = probes.split_table(context.adult_table)
    text_columns = X.select_dtypes("str").columns.tolist()
    ordinal_encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    trees = make_pipeline(
        make_column_transformer((ordinal_encoder, text_columns), remainder="passthrough"),
        make_boosted_trees(0, list(range(len(text_columns)))),
    )
    tree_seconds, _ = probes.time_scoring(trees.fit(X, y), X)
    job = f"`predict_proba`, {probes.LARGE_ROW_COUNT:,} rows of Adult"
    row = make_row(job, large, ResourceUsage(tree_seconds / MIN_SPEEDUP_OVER_TREES))
    row["Target"] = f"{MIN_SPEEDUP_OVER_TREES} times as fast as boosted trees"
    for name, usage in zip(("Measured", f"Release {RELEASE_COMMIT}"), large, strict=False):
        row[name] += f" ({tree_seconds / usage.seconds:.1f} times)"
    return [row, make_row("`predict_proba`, one row", single, ResourceUsage(0.0005))]


def time_audit(context: BenchmarkContext) -> list[ResultRow]:
    table_path = context.write_generated_table((5000, 22), extension="parquet")
    usages = [each.run_probe("time_audit", table_path)[0] for each in context.installations]
    job = "`evenhand.audit` of LightGBM with explanations, 1,000 rows by 22 columns"
    return [make_row(job, usages, ResourceUsage(3))]
