"""Every feature on a small table, through Python and the command line."""

from functools import partial

from lightgbm import LGBMClassifier

import evenhand
from benchmarks.speed.context import SMALL_SHAPE, BenchmarkContext
from benchmarks.speed.generated import generate_table
from benchmarks.speed.probes import GROUP, LABEL, convert_text_to_categories, split_table
from benchmarks.speed.timing import ResultRow, format_duration, time_call

TRAINING_ROW_COUNT = 5000


def time_estimators(_: BenchmarkContext) -> list[ResultRow]:
    """Fit on `TRAINING_ROW_COUNT` rows, and apply each estimator to a small table."""

    def generate_arguments(task: str) -> tuple:
        X, y, groups = split_table(generate_table(TRAINING_ROW_COUNT, SMALL_SHAPE[1], task))
        return convert_text_to_categories(X), y, groups

    X, y, groups = generate_arguments("binary")
    trees = LGBMClassifier(verbose=-1).fit(X, y)
    evenhand.FairClassifier().fit(X, y, sensitive_features=groups)  # It imports the trainer.
    rows = []
    for title, model, task in (
        ("`FairClassifier`", evenhand.FairClassifier(), "binary"),
        ("`FairClassifier`, four classes", evenhand.FairClassifier(), "multiclass"),
        ("`FairRegressor`", evenhand.FairRegressor(), "regression"),
        ("`FairPostProcessor` of LightGBM", evenhand.FairPostProcessor(trees), "binary"),
        ("`FairRepresentation`", evenhand.FairRepresentation(), "binary"),
        ("`Reconstructor`", evenhand.Reconstructor(), "binary"),
    ):
        X, y, groups = generate_arguments(task)
        times = {"`fit`": time_call(partial(model.fit, X, y, sensitive_features=groups), 1)}
        is_predictor = hasattr(model, "select_candidate")
        method, table = model.predict if is_predictor else model.transform, X[: SMALL_SHAPE[0]]
        times["`predict` or `transform`"] = time_call(partial(method, table))
        times["One row"] = time_call(partial(method, X[:1]), 20)
        if is_predictor:
            times["`explain`"] = time_call(partial(model.explain, table), 1)
        rows.append({"Estimator": title} | {key: format_duration(t) for key, t in times.items()})
    return rows


def time_commands(context: BenchmarkContext) -> list[ResultRow]:
    current, usages = context.current, {}
    for task in ("multiclass", "regression"):
        table_path = context.write_generated_table(SMALL_SHAPE, task)
        usages[f"run --task {task}"] = context.time_run(current, table_path, ("--task", task))
    table_path = context.write_generated_table(SMALL_SHAPE)
    context.time_run(current, table_path)
    for command in ("predict --reasons 4", "encode", "reconstruct"):
        name, *options = command.split()
        usages[command] = context.time_scoring_command(current, name, table_path, *options)
    roles = "--decision", LABEL, "--favourable", 1, "--sensitive", GROUP
    usages["audit"] = current.time_command(
        "evenhand", "audit", table_path, *roles, "--out", current.directory / "audit"
    )
    return [
        {"Command": f"`evenhand {name}`", "Measured": str(usage)} for name, usage in usages.items()
    ]
