"""`FairClassifier`: the best candidate that meets the user's targets."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from evenhand.core.exceptions import InputError
from evenhand.core.parameters.data import MIN_GROUP_ROWS
from evenhand.core.persistence.saved_model import SavedModel
from evenhand.core.scoring.outputs import compute_probability_threshold
from evenhand.estimators.deployment import ReasonsMixin
from evenhand.estimators.fair_estimator import DEFAULT_GROUPING, DEFAULT_MARGIN, FairEstimator
from evenhand.estimators.fitting import DEFAULT_VALIDATION_SIZE
from evenhand.estimators.labels import Labels, read_class_labels
from evenhand.estimators.mixins import (
    EnsembleClassifierMixin,
    LatentTransformerMixin,
)


class FairClassifier(LatentTransformerMixin, EnsembleClassifierMixin, ReasonsMixin, FairEstimator):
    """A classifier that meets fairness targets without seeing the group.

    It trains Gurovich et al.'s disentangled model, with Wang and Wu's L_Equal if there is an
    explanation target, and selects the best candidate that meets every target. With no target set,
    the targets are a parity gap of 0.05 and an impact ratio of 0.8. Set at most one of `threshold`,
    `selection_rate` and `costs`.

    If `y` has more than two classes, the parity, opportunity and odds gaps are the largest over
    the classes, and the default target is a parity gap of 0.05. Then `pos_label`, `threshold`,
    `selection_rate`, `costs`, `monotonic_cst`, `min_impact_ratio` and `max_score_gap` are refused.

    `transform` returns the network's representation. For one to give to other models, use
    `FairRepresentation`.

    Parameters
    ----------
    max_parity_gap : float, default=None
        The largest difference between groups in selection rate. 1.0 gives the unconstrained model.
    max_opportunity_gap : float, default=None
        The largest difference between groups in true positive rate.
    max_odds_gap : float, default=None
        The largest difference between groups in true or false positive rate.
    min_impact_ratio : float, default=None
        The smallest ratio of the lowest selection rate to the highest.
    max_score_gap : float, default=None
        The largest difference between groups in selection rate at any threshold of the score.
    max_explanation_gap : float, default=None
        The largest relative difference between the groups' feature importances.
    margin : float, default=1.0
        The number of standard errors by which a candidate must be inside each target.
    confidence : float, default=None
        The probability with which the targets must hold on the population. It replaces `margin`.
    grouping : {"intersections", "separate", "both"}, default="intersections"
        Whether several sensitive columns are compared in combination, each alone, or both.
    reference_groups : dict, default=None
        By sensitive column, the value that the others are compared with, as `{"race": "White"}`.
    threshold : float, default=None
        A decision is favourable above this probability. None means 0.5, unless nearly everyone
        would then get the same decision.
    selection_rate : float, default=None
        The fraction of people who get the favourable decision.
    costs : tuple of two floats, default=None
        The costs of a false positive and of a false negative. Positive means favourable.
    monotonic_cst : dict or array-like of shape (n_features,), default=None
        By column name or position: 1 if the favourable score may only rise with the column, -1 if
        it may only fall, 0 for no constraint.
    candidate : int, default=None
        The index of the row of `frontier_` to deliver. None selects one.
    pos_label : scalar, default=None
        The favourable class. None means 1 or True.
    test_size : float, default=0.1
        The fraction of rows held out from training and selection, for `verdict_`; 0 for no
        verdict. If that is under 300 rows, the verdict is cross-validated over all rows instead.
    validation_size : float, default=0.1
        The fraction of the other rows on which the encoder is not fitted. They train the model.
    include_sensitive : bool, default=False
        Whether `X` may contain a sensitive column, which the model then sees.
    min_group_rows : int, default=30
        The number of people that a group needs to be constrained.
    types : dict, default=None
        "number", "date" or "category" by column name. A column listed here is never dropped.
    keep : list, default=None
        Columns to use although they would be dropped, such as a protected attribute.
    recipe : {"default", "published"}, default="default"
        "published" trains one model of Gurovich et al.'s Eq. 11 with the paper's settings, for a
        binary label. It takes minutes, and the targets are judged but not enforced.
    encoding : dict, default=None
        Overrides of the `encoding` parameters.
    disentanglement : dict, default=None
        Overrides of the `disentanglement` parameters.
    random_state : int, NumPy generator or None, default=0
        The seed. None draws a new one.
    device : {"cpu", "cuda", "auto"}, default="cpu"
        The device to train on.

    Attributes
    ----------
    frontier_ : DataFrame
        A row per candidate, measured out of fold. Row 0 is the unconstrained model.
    threshold_ : float or None
        `predict` is favourable exactly where the favourable class's probability exceeds it. None
        for multiclass.
    certified_ : bool or None
        Whether held-out rows certified the targets at `confidence`; None without `confidence`.
    verdict_ : {"met", "missed", "inconclusive"} or None
        The verdict on held-out rows; None with `test_size=0`.
    targets_ : list of dict
        Each target's limit, estimate with a 95% interval, and verdict.
    metrics_ : dict or None
        All measurements on held-out rows, in the layout of metrics.json. `save` omits it.
    classes_ : ndarray of shape (n_classes,)
        The classes, sorted. In multiclass, an interval or a date becomes text, and text that
        fewer than five people have is not a class.
    pos_label_ : scalar
        The favourable class; None for multiclass.
    schema_ : Schema
        The columns that are used, with their types. `schema_.notes` explains each decision.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if `X` had column names that are all strings.

    Examples
    --------
    >>> import evenhand
    >>> table = evenhand.load_study("adult")[0].head(2000)
    >>> X = table[["age", "education-num", "occupation", "hours-per-week"]]
    >>> y, sex = table["income"] == ">50K", table["sex"]
    >>> model = evenhand.FairClassifier(max_parity_gap=0.1, disentanglement={"max_steps": 50})
    >>> model = model.fit(X, y, sensitive_features=sex)
    >>> model.classes_
    array([False,  True])
    >>> [(target["measure"], target["limit"]) for target in model.targets_]
    [('parity_gap', 0.1)]
    """

    def __init__(
        self,
        *,
        max_parity_gap: float | None = None,
        max_opportunity_gap: float | None = None,
        max_odds_gap: float | None = None,
        min_impact_ratio: float | None = None,
        max_score_gap: float | None = None,
        max_explanation_gap: float | None = None,
        margin: float = DEFAULT_MARGIN,
        confidence: float | None = None,
        grouping: str = DEFAULT_GROUPING,
        reference_groups: Mapping[Any, Any] | None = None,
        threshold: float | None = None,
        selection_rate: float | None = None,
        costs: Sequence[float] | None = None,
        monotonic_cst: Mapping[Any, int] | Sequence[int] | None = None,
        candidate: int | None = None,
        pos_label: Any = None,
        test_size: float = 0.1,
        validation_size: float = DEFAULT_VALIDATION_SIZE,
        include_sensitive: bool = False,
        min_group_rows: int = MIN_GROUP_ROWS,
        types: Mapping[Any, str] | None = None,
        keep: Sequence[Any] | None = None,
        recipe: str = "default",
        encoding: Mapping[str, Any] | None = None,
        disentanglement: Mapping[str, Any] | None = None,
        random_state: Any = 0,
        device: str = "cpu",
    ) -> None:
        self.max_parity_gap = max_parity_gap
        self.max_opportunity_gap = max_opportunity_gap
        self.max_odds_gap = max_odds_gap
        self.min_impact_ratio = min_impact_ratio
        self.max_score_gap = max_score_gap
        self.max_explanation_gap = max_explanation_gap
        self.margin = margin
        self.confidence = confidence
        self.grouping = grouping
        self.reference_groups = reference_groups
        self.threshold = threshold
        self.selection_rate = selection_rate
        self.costs = costs
        self.monotonic_cst = monotonic_cst
        self.candidate = candidate
        self.pos_label = pos_label
        self.test_size = test_size
        self.validation_size = validation_size
        self.include_sensitive = include_sensitive
        self.min_group_rows = min_group_rows
        self.types = types
        self.keep = keep
        self.recipe = recipe
        self.encoding = encoding
        self.disentanglement = disentanglement
        self.random_state = random_state
        self.device = device

    def _read_labels(self, y: Any) -> Labels:
        return read_class_labels(y, self.pos_label)

    def _set_fitted_state(self, saved_model: SavedModel) -> Self:
        super()._set_fitted_state(saved_model)
        if self._metadata.task == "regression":
            raise InputError("This model predicts a number. Load it with FairRegressor.load.")
        is_binary = self._metadata.task == "binary"
        self.threshold_ = compute_probability_threshold(self._model) if is_binary else None
        return self
