"""The schema of metrics.json: `RunMetrics` for a run and `AuditMetrics` for an audit.

Every key is public. mypy checks the functions that build these types, and
`pydantic.TypeAdapter(RunMetrics).validate_json(text)` checks a file. None is an undefined or
withheld figure. Every task has the keys of the binary one, which are None where they do not apply.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, NotRequired, TypedDict

from evenhand.core.evaluation import audit_results
from evenhand.core.evaluation.alternative_results import AlternativesMetrics
from evenhand.core.metrics.calibration import Calibration
from evenhand.core.metrics.fairness import RATE_METRICS, Metric
from evenhand.core.metrics.geometry import ClusterFractions, NeighbourhoodBalance
from evenhand.core.metrics.intervals import Estimate
from evenhand.core.metrics.probes import Leakage
from evenhand.core.metrics.proxies import Proxy
from evenhand.core.parameters.data import TaskName
from evenhand.core.parameters.reconstruction import Recipe

type GroupKey = dict[str, str]  # the group's value in each sensitive column
type ClassName = bool | int | float | str
type Verdict = Literal["met", "missed", "inconclusive"]

# One key for each of `RATE_METRICS`. mypy cannot read computed keys, so use `get_estimate`.
if TYPE_CHECKING:

    class MetricEstimates(TypedDict): ...

else:
    MetricEstimates = TypedDict("MetricEstimates", dict.fromkeys(RATE_METRICS, Estimate | None))


def get_estimate(evaluation: Mapping[str, Any], metric: Metric) -> Estimate | None:
    """Return the estimate of `metric` in `evaluation`, or None if it has none."""
    return evaluation.get(metric.key)


# One model's decisions and explanations


class GroupRates(TypedDict):
    count: int  # rows
    rated: int  # rows that count towards the rates
    people: int
    rated_people: int
    selection_rate: Estimate | None
    true_positive_rate: Estimate | None
    false_positive_rate: Estimate | None
    # Multiclass, in the order of `classes`: P(predict k), and P(predict k | class k).
    class_rates: NotRequired[list[Estimate | None]]
    recalls: NotRequired[list[Estimate | None]]
    # Regression. An error is the prediction less the label.
    mean_prediction: NotRequired[Estimate | None]
    quantiles: NotRequired[dict[str, float] | None]  # of the predictions: p10, p25, p50, p75, p90
    mean_label: NotRequired[Estimate | None]
    mean_error: NotRequired[Estimate | None]
    rmse: NotRequired[Estimate | None]


class GroupResult(GroupRates):
    group: GroupKey
    excluded: bool  # too small to constrain, so it is in no gap and has no `impact_ratio`
    impact_ratio: Estimate | None  # its selection rate over the reference's, or else the highest
    auc: Estimate | None
    calibration: Calibration | None


class AccuracyEvaluation(TypedDict):
    accuracy: Estimate | None
    log_loss: Estimate | None
    r2: NotRequired[Estimate | None]  # only for regression, as are the next two
    rmse: NotRequired[Estimate | None]
    mae: NotRequired[Estimate | None]


class ClassResult(TypedDict):
    name: ClassName
    is_observed: bool  # whether it is any row's label
    predicted_rate: Estimate | None
    true_rate: Estimate | None
    recall: Estimate | None
    precision: Estimate | None


class GroupImportances(TypedDict):
    group: GroupKey
    importances: list[float]


class Explanations(TypedDict):
    rows: int
    delta_fi: Estimate | None
    epsilon: float
    within_epsilon: bool
    noise_floor: float
    p_value: float
    permutations: int
    columns: list[str]
    groups: list[GroupImportances]
    surrogate_r2: NotRequired[float]  # of a correction's surrogate, for the corrected logit


class ExplanationEvaluation(TypedDict):
    explanation_gap: Estimate | None
    explanations: Explanations | None


class CurvePoint(TypedDict):
    """The gaps if the threshold were moved to select the fraction `selection_rate` of the rows."""

    selection_rate: float
    parity_gap: Estimate | None
    impact_ratio: Estimate | None


class GroupingGaps(MetricEstimates, ExplanationEvaluation):
    """Every metric over one grouping. Without targets, it has no explanations and no curve."""

    reference: GroupKey | None  # None if all pairs of groups are compared
    score_gap: Estimate | None
    mean_gap: NotRequired[Estimate | None]
    selection_curve: list[CurvePoint]  # empty without scores


class GroupingEvaluation(GroupingGaps):
    groups: list[GroupResult]
    unknown: GroupRates | None


class ModelEvaluation(AccuracyEvaluation, GroupingEvaluation):
    """`groups` and `reference` describe the intersections of all sensitive columns.

    Each gap, and each point of the curve, is the worst over the groupings that `grouping` names.
    `explanations` are those of the grouping with the largest explanation gap.
    """

    task: TaskName
    grouping: Literal["intersections", "separate", "both"]
    weighted: bool  # whether the figures use sample weights; counts never do
    rows: int
    people: int
    labelled_rows: int
    accuracy_rows: int
    unrated_rows: int
    unrated_people: int
    selection_rate: Estimate | None
    auc: Estimate | None
    expected_cost: Estimate | None  # per row, at `policy.costs`; None in an audit
    calibration_error: Estimate | None
    calibration: Calibration | None
    majority_accuracy: Estimate | None
    classes: NotRequired[list[ClassResult]]
    mean_prediction: NotRequired[Estimate | None]
    prediction_deviation: NotRequired[Estimate | None]  # the standard deviation
    beats_majority: bool | None  # for regression, whether it beats predicting the mean
    beats_chance: bool | None
    constant: bool
    columns: dict[str, GroupingEvaluation]  # each sensitive column alone, if there are several
    intersections: GroupingGaps | None  # None if the gaps above are already the intersections'
    comparisons: NotRequired[list[audit_results.GroupComparison]]  # only for the binary task
    intersection_comparisons: NotRequired[list[audit_results.GroupComparison]]


# The verdict


class ConstraintResult(TypedDict):
    measure: str  # a key of `METRICS`
    columns: list[str]  # the sensitive columns whose groups are compared
    reference: GroupKey | None
    limit: float
    estimate: Estimate | None
    within: bool | None
    verdict: Verdict
    rows_to_settle: int | None
    reason: str


class VerdictSummary(TypedDict):
    verdict: Verdict
    degenerate: str | None  # a key of `DEGENERATE_CAUSES`
    default_targets: bool
    targets: list[ConstraintResult]
    reasons: list[str]


# The evaluations of a run. Each `*Metrics` type is a subset of the top-level keys.


class ModelMetrics(VerdictSummary):
    model: ModelEvaluation


class PolicyDescription(TypedDict):
    objective: Literal["accuracy", "cost", "selection_rate"]
    costs: list[float]  # of a false positive and of a false negative
    threshold: float  # a decision is favourable above this probability
    selection_rate: float | None  # the policy's; `model.selection_rate` is the measured one
    automatic: bool  # whether a rare outcome set `selection_rate`


class CrossValidationDescription(TypedDict):
    folds: int
    rows: int
    test_rows: int  # explanations and the candidates' "test" figures still use only these


class ClassifierMetrics(ModelMetrics):
    policy: PolicyDescription
    # If not None, `model`, `baseline`, `change` and the verdict are cross-validated over all rows.
    cross_validation: CrossValidationDescription | None


class GroupDecisionChange(TypedDict):
    group: GroupKey
    count: int
    people: int
    gained: NotRequired[int]  # binary: rows
    lost: NotRequired[int]
    net: NotRequired[float]  # the change in the selection rate
    changed: NotRequired[int]  # multiclass: rows
    class_rate_changes: NotRequired[list[float]]
    mean_change: NotRequired[Estimate | None]  # regression
    mean_absolute_change: NotRequired[float]


class DecisionChange(TypedDict):
    accuracy_change: Estimate | None
    r2_change: NotRequired[Estimate | None]
    groups: list[GroupDecisionChange]


class BaselineMetrics(TypedDict):
    baseline: ModelEvaluation
    change: DecisionChange


class CandidateResult(TypedDict):
    """`choice` and `test` have `Outcomes.estimate_frontier_figures` and the task's metrics."""

    chosen: bool
    qualifies: bool
    collapsed: bool
    choice: dict[str, float | None]  # out of fold, on the rows used for selection
    test: dict[str, float | None]
    settings: dict[str, str | float | None]


class SelectionEvaluation(TypedDict):
    qualified: bool
    confidence: float | None
    certified: bool | None  # None without `confidence`
    rule: str
    terms: list[str]
    candidates: list[CandidateResult]


class SelectionMetrics(TypedDict):
    selection: SelectionEvaluation


class Certificate(TypedDict):
    cells: int | None
    certified_gap: float


class RepresentationMetrics(TypedDict):
    """`leakage` and `neighbourhoods` have the keys "columns", "model" and "representation"."""

    proxies: list[Proxy]
    leakage: dict[str, Leakage | None]
    neighbourhoods: dict[str, NeighbourhoodBalance | None]
    certificate: Certificate | None


class ValueChanges(TypedDict):
    rows: int
    changed: int
    share: float | None
    raised: float | None
    lowered: float | None
    mean_change: float | None


class ColumnChanges(ValueChanges):
    column: str
    groups: list[ValueChanges]


class GroupChanges(TypedDict):
    group: GroupKey
    share: float


class TableChanges(TypedDict):
    share: float
    groups: list[GroupChanges]
    columns: list[ColumnChanges]


class KMeansEvaluation(TypedDict):
    rows: int
    results: list[ClusterFractions]


class EndToEndEvaluation(AccuracyEvaluation, ExplanationEvaluation):
    pass


class FrozenClassifierEvaluation(AccuracyEvaluation, ExplanationEvaluation):
    never_seen_pairs: float | None


class ReconstructedEvaluation(FrozenClassifierEvaluation):
    changes: TableChanges | None
    k_means: KMeansEvaluation


class ReconstructionEvaluation(TypedDict):
    original: FrozenClassifierEvaluation
    feature_specific: ReconstructedEvaluation
    baseline: ReconstructedEvaluation
    end_to_end: EndToEndEvaluation  # of the method that `recipe` delivers
    recipe: Recipe
    dependencies: dict[str, str | None]


class ReconstructionMetrics(TypedDict):
    reconstruction: ReconstructionEvaluation


# The whole file


class Provenance(TypedDict, total=False):
    model: str  # the class name of an audited estimator
    seed: int
    data: dict[str, str]  # digests, by input name
    parameters: dict[str, Any]
    versions: dict[str, str]


class UnconstrainedGroup(TypedDict):
    group: GroupKey
    count: int


class SampledGroup(TypedDict):
    group: GroupKey
    rows: int
    fraction: float


class Sample(TypedDict):
    """See `data.sample.SampleDescription`."""

    table_rows: int
    training_rows: int
    test_rows: int
    held_out_rows: int
    groups: list[SampledGroup]


class RunStudy(TypedDict):
    sample: NotRequired[Sample]  # if the table was sampled; the other counts are then the sample's
    training_rows: int
    task: NotRequired[str]  # absent from formats 1 to 3, which are binary
    score_columns: NotRequired[list[str]]
    label: str | None
    favourable: list[str]
    unfavourable: dict[str, int]
    classes: list[bool | int | float | str] | None
    sensitive: list[str]
    include_sensitive: bool
    cut: dict[str, list[float]]
    merge: dict[str, dict[str, list[str]]]
    min_group_rows: int
    rows_read: int
    has_test_table: bool
    rows_unlabelled: int
    rows_unknown_group: int
    id_column: str | None
    people: int | None
    unconstrained_groups: list[UnconstrainedGroup]


class ColumnNote(TypedDict):
    column: str
    action: str
    reason: str


class RunMetrics(
    ClassifierMetrics,
    BaselineMetrics,
    SelectionMetrics,
    RepresentationMetrics,
    ReconstructionMetrics,
    AlternativesMetrics,
):
    kind: Literal["run"]
    study: RunStudy
    columns: list[ColumnNote]
    provenance: Provenance


class AuditSubject(TypedDict):
    """What was audited. A table has `decision`, `unfavourable` and `label`."""

    decision: NotRequired[str]
    favourable: list[str]
    unfavourable: NotRequired[dict[str, int]]
    label: NotRequired[str | None]
    id_column: str | None
    explanations_skipped: NotRequired[str]
    score_columns: NotRequired[list[str]]
    medians: NotRequired[dict[str, float]]  # of the columns that are cut there


class AuditStudy(AuditSubject):
    task: NotRequired[TaskName]
    sensitive: list[str]
    rows_read: int
    rows_undecided: int
    # If the audit streamed: the largest fraction of the rows whose unequal scores count as tied.
    score_resolution: NotRequired[float]
    people: int | None


class AuditMetrics(ModelMetrics):
    kind: Literal["audit"]
    study: AuditStudy
    provenance: Provenance
    proxies: NotRequired[list[Proxy]]
    impact_tables: NotRequired[list[audit_results.ImpactTable]]
    scores: NotRequired[audit_results.ScoreEvaluation]
    monitoring: NotRequired[audit_results.Monitoring]
    group_probabilities: NotRequired[audit_results.GroupProbabilityEvaluation]
