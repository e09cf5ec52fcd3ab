"""The registry of fairness metrics.

To add a metric:

1. Add an entry to `METRICS`.
2. Add a field named by its `parameter_name` to `parameters.targets.Targets`.
3. Add a keyword argument of that name to `FairClassifier`, whose `fit` reads an attribute for each
   field of `Targets`, and to `evenhand.audit`, which must pass it to `Targets`.

For a metric over `rates.RATE_CONDITIONS`, training, evaluation, the verdict, the command line and
the schema of metrics.json follow for the binary task. Another of its `tasks` needs an entry in that
task's `evaluation.outcomes.Outcomes.estimate_gaps`.

A rate that conditions on the decision, such as precision, does not fit: `GroupRate` and the solver
need a denominator that is independent of the decisions.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np

from evenhand.core.metrics.group_counts import MIN_REPORTABLE_GROUP_SIZE
from evenhand.core.metrics.intervals import Estimate, estimate_gap, estimate_ratio
from evenhand.core.metrics.rates import (
    RATE_CONDITIONS,
    GroupRate,
    compute_accuracy,
    compute_max_gap,
    compute_min_ratio,
    count_rates,
)
from evenhand.core.parameters.data import TaskName
from evenhand.core.utils.numbers import count_decimals, format_quantity

ALL_TASKS: tuple[TaskName, ...] = ("binary", "multiclass", "regression")
CLASSIFICATION_TASKS: tuple[TaskName, ...] = ("binary", "multiclass")


@dataclass(frozen=True)
class Comparison:
    """A way to compare a rate between groups, reported for the least fair pair of them."""

    is_ratio: bool
    compute_value: Callable[[GroupRate], np.ndarray]
    estimate: Callable[..., Estimate | None]  # the value and interval over one or more rates


DIFFERENCE = Comparison(False, compute_max_gap, estimate_gap)
RATIO = Comparison(True, compute_min_ratio, estimate_ratio)


@dataclass(frozen=True, kw_only=True)
class Metric:
    """A fairness metric: the least fair `comparison` of any of `rates` between two groups.

    A metric with `uses_explanations` compares the groups' attributions instead. Its estimate comes
    from `evaluation.explanations`, and it has no `rates`. The estimate of one with `uses_scores`
    comes from `metrics.score_gap`, and one with `uses_means` compares the mean predictions.
    """

    key: str  # in metrics.json
    name: str
    symbol: str = ""  # in the papers
    description: str
    rates: tuple[str, ...] = ()  # keys of `RATE_CONDITIONS`
    comparison: Comparison = DIFFERENCE
    uses_explanations: bool = False
    uses_scores: bool = False  # it compares `rates` at every threshold of the score
    uses_means: bool = False  # its values and its limit are in the label's unit
    tasks: tuple[TaskName, ...] = ("binary",)  # that it applies to
    undefined_reason: str  # why it can be undefined although two groups are large enough

    @property
    def title(self) -> str:
        return self.name.capitalize() + (f" ({self.symbol})" if self.symbol else "")

    @property
    def is_ratio(self) -> bool:
        return self.comparison.is_ratio

    @property
    def is_lower_bound(self) -> bool:
        """Whether a limit on this metric is a minimum, as for a ratio, or else a maximum."""
        return self.is_ratio

    @property
    def sign(self) -> int:
        """The factor, 1 or -1, after which a larger value is less fair."""
        return -1 if self.is_lower_bound else 1

    @property
    def fair_value(self) -> float:
        """The value when all groups are equal."""
        return 1.0 if self.is_ratio else 0.0

    @property
    def inactive_limit(self) -> float:
        """The limit that stands for no constraint."""
        return np.inf if self.uses_means else 1.0 - self.fair_value

    @property
    def needs_labels(self) -> bool:
        return any(RATE_CONDITIONS[name] is not None for name in self.rates)

    @property
    def parameter_name(self) -> str:
        """The field of `Targets` that holds this metric's limit."""
        return f"{'min' if self.is_lower_bound else 'max'}_{self.key}"

    def format_limit(self, limit: float) -> str:
        return f"{'at least' if self.is_lower_bound else 'at most'} {limit:,.12g}"

    def format_value(self, value: float) -> str:
        return format_quantity(value) if self.uses_means else f"{value:.3f}"

    def round_limit(self, value: float) -> float:
        """Return the tightest limit, at the precision of `format_value`, that `value` meets."""
        if math.isinf(value):
            return value
        factor = 10 ** (count_decimals(value) if self.uses_means else 3)
        return self.sign * math.ceil(self.sign * value * factor) / factor

    def compute_value(self, rates: Mapping[str, GroupRate]) -> np.ndarray:
        """Return the point value, with the leading axes of `rates`; NaN where undefined."""
        return self._select_worst([self.comparison.compute_value(rates[n]) for n in self.rates])

    def estimate(
        self, rates: Mapping[str, GroupRate], reference: int | None = None
    ) -> Estimate | None:
        """Return the value for one model with its 95% interval, or None if it is undefined.

        With the index of a `reference` group, only the pairs that include it are compared.
        """
        return self.comparison.estimate(*(rates[name] for name in self.rates), reference=reference)

    def _select_worst(self, values: list[np.ndarray]) -> np.ndarray:
        return reduce(np.minimum if self.is_lower_bound else np.maximum, values)


_RATES_WITHHELD = (
    "fewer than two groups have its rates, which are withheld if under "
    f"{MIN_REPORTABLE_GROUP_SIZE} of a group's people have one of the true outcomes, or none"
)

METRICS = {
    metric.key: metric
    for metric in (
        Metric(
            key="parity_gap",
            name="parity gap",
            symbol="DI",
            description="widest gap between groups' shares of favourable decisions",
            rates=("selection_rate",),
            tasks=ALL_TASKS,
            undefined_reason="fewer than two groups have a selection rate",
        ),
        Metric(
            key="impact_ratio",
            name="impact ratio",
            description="the lowest of those shares over the highest; 1 is even",
            rates=("selection_rate",),
            comparison=RATIO,
            undefined_reason="nobody in these groups was given the favourable decision",
        ),
        Metric(
            key="opportunity_gap",
            name="opportunity gap",
            symbol="EO",
            description="the parity gap among people with a favourable true outcome",
            rates=("true_positive_rate",),
            tasks=CLASSIFICATION_TASKS,
            undefined_reason=_RATES_WITHHELD,
        ),
        # The distance from equality of odds (Gurovich et al., Eq. 3).
        Metric(
            key="odds_gap",
            name="odds gap",
            description="the larger of the true- and false-positive-rate gaps",
            rates=("true_positive_rate", "false_positive_rate"),
            tasks=CLASSIFICATION_TASKS,
            undefined_reason=_RATES_WITHHELD,
        ),
        Metric(
            key="score_gap",
            name="score gap",
            description="the widest parity gap at any threshold of the score",
            rates=("selection_rate",),
            uses_scores=True,
            undefined_reason="it needs a model's scores, not decisions alone",
        ),
        Metric(
            key="mean_gap",
            name="mean gap",
            description="widest gap between groups' mean predictions, in the label's unit",
            rates=("selection_rate",),
            uses_means=True,
            tasks=("regression",),
            undefined_reason="fewer than two groups have a mean prediction",
        ),
        Metric(
            key="explanation_gap",
            name="explanation gap",
            symbol="relative ΔFI",
            description="how differently the columns weigh for two groups; 0 is alike",
            uses_explanations=True,
            tasks=ALL_TASKS,
            undefined_reason=(
                "it needs explanations of a model whose scores vary, not decisions alone"
            ),
        ),
    )
}
# By task name, the metrics that apply to it.
TASK_METRICS: dict[str, dict[str, Metric]] = {
    task: {key: metric for key, metric in METRICS.items() if task in metric.tasks}
    for task in ALL_TASKS
}
# The metrics that binary decisions determine.
RATE_METRICS = {
    key: metric
    for key, metric in TASK_METRICS["binary"].items()
    if metric.rates and not metric.uses_scores
}


def measure_gaps(
    decisions: np.ndarray, labels: np.ndarray | None, groups: np.ndarray, group_count: int
) -> dict[str, np.ndarray]:
    """Return the point values of `RATE_METRICS` for `decisions` (..., rows), and their accuracy.

    If `labels` is None, accuracy and the metrics that need labels are omitted.
    """
    rates = count_rates(decisions, labels, groups, group_count)
    values = {k: m.compute_value(rates) for k, m in RATE_METRICS.items() if not m.needs_labels}
    if labels is not None:
        values["accuracy"] = compute_accuracy(decisions, labels)
        values |= {k: m.compute_value(rates) for k, m in RATE_METRICS.items() if m.needs_labels}
    return values
