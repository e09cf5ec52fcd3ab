"""The schema of the keys of metrics.json that a run has only if it corrects an existing model."""

from typing import Literal, TypedDict

from evenhand.core.metrics.intervals import Estimate
from evenhand.core.models.alternatives import AlternativeKind, ScoreCheck

# "none": no loss is measurable, and one beyond the tolerances is ruled out. "small": a loss is
# measurable, but within them. "undetermined": neither is shown. "measurable": it may exceed them.
type Cost = Literal["none", "small", "undetermined", "measurable"]


class GroupImpact(TypedDict):
    group: dict[str, str]
    selection_rate: Estimate | None
    impact_ratio: Estimate | None


class AlternativeComparison(TypedDict):
    """An alternative less the existing model, on the same rows, with paired 95% intervals."""

    auc: Estimate | None
    bad_rate: Estimate | None
    impact_ratio: Estimate | None
    # These two allow for the number of alternatives, so they are stricter than the intervals.
    lowers_disparity: bool
    cost: Cost


class AlternativeResult(TypedDict):
    name: str
    kind: AlternativeKind
    fitted_to_targets: bool
    goal_ratio: float | None
    dropped_column: str | None
    verdict: Literal["met", "missed", "inconclusive"]  # on the run's targets
    selection_rate: Estimate | None
    accuracy: Estimate | None
    auc: Estimate | None
    bad_rate: Estimate | None  # the fraction of the selected whose outcome is unfavourable
    impact_ratio: Estimate | None  # the lowest over the groupings of the targets
    groups: list[GroupImpact]
    difference: AlternativeComparison | None  # None for the existing model


class AlternativesEvaluation(TypedDict):
    skipped: str | None  # why `models` is empty
    selection_rate: float | None  # on the non-test rows, where every threshold was set
    rows: int
    auc_tolerance: float
    bad_rate_tolerance: float  # as a fraction of the existing model's bad rate
    models: list[AlternativeResult]  # the existing model first
    found: list[str]  # the names of those that lower the disparity at no measurable cost


class AlternativesMetrics(TypedDict, total=False):
    alternatives: AlternativesEvaluation
    score_check: ScoreCheck | None
