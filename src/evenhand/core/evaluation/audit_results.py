"""The parts of metrics.json that compare groups with a reference, over cut-offs and over time."""

from typing import Literal, TypedDict

from evenhand.core.metrics.intervals import Estimate


class GroupComparison(TypedDict):
    """One group against its reference. Counts are rows, and are never weighted."""

    column: str  # for an intersection, `column`, `group` and `reference` are joined by commas
    group: str
    reference: str
    excluded: bool  # too small for the verdict
    count: int
    selected: int
    selection_rate: float
    reference_count: int
    reference_selected: int
    reference_selection_rate: float
    impact_ratio: Estimate | None
    p_value: float  # Fisher's exact test, two-sided
    adjusted_p_value: float | None  # for all the comparisons made; None if `excluded`
    adverse_impact: bool  # `impact_ratio` is under 0.8 and `adjusted_p_value` under 0.05
    shortfall: float  # `count` times (the reference's rate minus its own)
    # 100 times (the reference's mean score minus its own), over the deviation of all rows.
    standardized_mean_difference: float | None
    score_p_value: float | None  # the pooled t-test


class GroupComparisons(TypedDict):
    comparisons: list[GroupComparison]
    intersection_comparisons: list[GroupComparison]  # empty with one sensitive column


class ImpactRow(TypedDict):
    group: str
    count: int
    rated: int  # rows that count towards `rate`
    selected: int | None
    rate: float | None
    impact_ratio: float | None  # `rate` over the highest one of a group that is not excluded
    excluded: bool


class ImpactTable(TypedDict):
    """A table of New York City's Local Law 144, for one sensitive column or their intersections."""

    measure: Literal["selection_rate", "scoring_rate"]
    columns: list[str]
    groups: list[ImpactRow]
    unknown: int  # rows


class CutoffRatio(TypedDict):
    column: str
    group: str
    selection_rate: float
    impact_ratio: float | None


class Cutoff(TypedDict):
    cutoff: float  # a score is favourable strictly beyond it
    selection_rate: float
    groups: list[CutoffRatio]


class ScoreBand(TypedDict):
    rows: int
    mean_score: float
    observed_rate: Estimate


class GroupBands(TypedDict):
    column: str
    group: str
    bands: list[ScoreBand]


class ScoreEvaluation(TypedDict):
    direction: Literal["higher", "lower"]  # which scores are favourable
    is_probability: bool
    median: float
    unscored_rows: int  # they have a decision, and are in no figure of the score
    cutoffs: list[Cutoff]
    outcome_bands: list[GroupBands]  # in place of calibration, if the score is no probability


class PeriodGroup(TypedDict):
    column: str
    group: str
    count: int  # rows that count towards `selection_rate`
    selection_rate: Estimate | None


class PeriodEvaluation(TypedDict):
    period: str
    rows: int
    rated: int  # the others would disclose a rate over fewer than five people
    selection_rate: Estimate | None
    accuracy: Estimate | None
    auc: Estimate | None
    parity_gap: Estimate | None
    impact_ratio: Estimate | None
    opportunity_gap: Estimate | None
    odds_gap: Estimate | None
    score_gap: Estimate | None
    groups: list[PeriodGroup]


class DriftTest(TypedDict):
    """Whether the ratio of a group's selection rate to its reference's differs between periods."""

    column: str
    group: str
    reference: str
    trend: Estimate  # the ratio's relative change per period
    trend_p_value: float
    change_p_value: float
    adjusted_p_value: float  # the smaller of the two, adjusted for all tests
    drift: bool


class Monitoring(TypedDict):
    column: str | None
    unit: str | None  # into which dates were grouped
    unknown_rows: int
    periods: list[PeriodEvaluation]  # in order
    tests: list[DriftTest]  # groups with too few rows have none
    p_value: float | None  # the smallest adjusted one
    drift: bool


class ProbabilisticGroup(TypedDict):
    group: str
    expected_count: float
    weighted_rate: float
    linear_rate: float | None  # None if the probabilities do not vary enough to identify it


class GroupProbabilityEvaluation(TypedDict):
    """`model` uses the weighted estimator. These gaps use the linear one."""

    bias: str
    groups: list[ProbabilisticGroup]
    linear_parity_gap: float | None
    linear_impact_ratio: float | None
