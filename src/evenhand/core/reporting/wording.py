"""The words and number formats that depend on the task, and on whether a model was corrected."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from evenhand.core.metrics.fairness import TASK_METRICS, Metric
from evenhand.core.metrics.intervals import Estimate
from evenhand.core.reporting.formatting import format_percent
from evenhand.core.utils.numbers import format_quantity

# By task and metric key, the descriptions that replace the binary task's.
DESCRIPTIONS = {
    ("multiclass", "parity_gap"): "widest gap between groups' shares of any predicted class",
    ("multiclass", "opportunity_gap"): "widest gap between groups in the recall of any class",
    ("multiclass", "odds_gap"): "the parity gap among people of the same true class",
    ("regression", "parity_gap"): "widest gap in groups' shares predicted above any value",
}


@dataclass(frozen=True)
class Measure:
    """A figure that is not a gap. `format_name` is a key of `Wording.formats`."""

    key: str  # in metrics.json
    title: str
    format_name: str
    description: str = ""


MEASURES = {
    measure.key: measure
    for measure in (
        Measure("expected_cost", "Expected cost", "number", "mean cost of a decision"),
        Measure("accuracy", "Accuracy", "percent", "share of right {output}s"),
        Measure("auc", "AUC", "number", "how well the score ranks people; 0.5 is chance"),
        Measure(
            "selection_rate", "Selection rate", "percent", "share given the favourable decision"
        ),
        Measure("log_loss", "Log-loss", "number", "error of the probabilities; lower is better"),
        Measure("r2", "R²", "number", "share of the label's variance explained; the mean scores 0"),
        Measure("rmse", "RMSE", "quantity", "root mean squared error, in the label's unit"),
        Measure("mae", "MAE", "quantity", "mean absolute error"),
    )
}


@dataclass(frozen=True)
class TaskWording:
    output: str  # what a model gives a person
    headline_keys: tuple[str, ...]  # of `MEASURES`; the first is the main one
    frontier_keys: tuple[str, ...]
    explanation_keys: tuple[str, ...]
    attribution_unit: str
    performance_name: str = "accuracy"


TASK_WORDINGS = {
    "binary": TaskWording(
        "decision",
        ("accuracy", "auc", "selection_rate"),
        ("accuracy", "auc", "selection_rate"),
        ("accuracy", "log_loss"),
        "log-odds",
    ),
    "multiclass": TaskWording(
        "prediction",
        ("accuracy", "log_loss"),
        ("accuracy",),
        ("accuracy", "log_loss"),
        "the predicted class's logit",
    ),
    "regression": TaskWording(
        "prediction",
        ("r2", "rmse", "mae"),
        ("r2", "rmse"),
        ("r2", "rmse"),
        "standard deviations",
        "R²",
    ),
}


@dataclass(frozen=True)
class Wording(TaskWording):
    """The wording of one report."""

    task: str = "binary"
    is_correction: bool = False
    prediction_scale: float | None = None  # a regression's, which sets the decimal places

    @property
    def baseline(self) -> str:
        return "your model" if self.is_correction else "the unconstrained model"

    @property
    def baseline_title(self) -> str:
        return self.baseline.removeprefix("the ").capitalize()

    @property
    def baseline_heading(self) -> str:
        """The shortest name, for a table's column."""
        return "Your model" if self.is_correction else "Unconstrained"

    @property
    def performance(self) -> Measure:
        return MEASURES[self.headline_keys[0]]

    @property
    def metrics(self) -> dict[str, Metric]:
        return TASK_METRICS[self.task]

    @property
    def formats(self) -> dict[str, Callable[[float], str]]:
        """The number formats, which are also filters of the templates."""
        return {
            "percent": format_percent,
            "number": "{:.3f}".format,
            "quantity": format_quantity,
            "prediction": lambda value: format_quantity(value, self.prediction_scale),
        }

    def get_performance(self, evaluation: Mapping[str, Any]) -> Estimate | None:
        """Return the accuracy or the R² in `evaluation`."""
        return evaluation.get(self.performance.key)

    def format_performance(self, value: float) -> str:
        return self.formats[self.performance.format_name](value)

    def describe_metric(self, key: str) -> Measure:
        """Return the fairness metric `key` for this task. The papers' symbols are binary ones."""
        metric, description = self.metrics[key], DESCRIPTIONS.get((self.task, key))
        return Measure(
            key,
            metric.name.capitalize() if description else metric.title,
            "quantity" if metric.uses_means else "number",
            description or metric.description,
        )


def get_wording(metrics: Mapping[str, Any]) -> Wording:
    """Return the wording for the contents of metrics.json, in any format."""
    model = metrics["model"]
    task, deviation = model.get("task", "binary"), model.get("prediction_deviation")
    return Wording(
        **vars(TASK_WORDINGS[task]),
        task=task,
        is_correction=metrics["kind"] == "run" and bool(metrics["study"].get("score_columns")),
        prediction_scale=deviation and deviation["value"],
    )
