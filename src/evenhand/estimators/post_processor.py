"""`FairPostProcessor`: a group-blind correction of a model that the user already has."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self

from sklearn.base import clone

from evenhand.core.data.dataset import Split
from evenhand.core.exceptions import InputError
from evenhand.core.parameters.alternatives import AlternativesParameters
from evenhand.core.parameters.data import MIN_GROUP_ROWS
from evenhand.core.parameters.evaluation import EvaluationParameters
from evenhand.core.reporting.alternatives import format_score_alerts
from evenhand.core.stages import alternatives as stages
from evenhand.core.stages.preprocessing import prepare_splits
from evenhand.estimators.alternatives_result import AlternativesResult
from evenhand.estimators.classifier import FairClassifier
from evenhand.estimators.corrected_explanations import explain_test_rows
from evenhand.estimators.corrected_model import CorrectedModel
from evenhand.estimators.correction_problem import CorrectionProblem, read_correction_problem
from evenhand.estimators.estimator_digest import compute_estimator_digest
from evenhand.estimators.fair_estimator import DEFAULT_GROUPING, DEFAULT_MARGIN
from evenhand.estimators.fitting import DEFAULT_VALIDATION_SIZE
from evenhand.estimators.messages import translate_errors, warn_at_caller


class FairPostProcessor(CorrectedModel):
    """A fitted model plus a learned correction that meets fairness targets.

    The correction is a function of the columns, added to the model's log-odds or predicted number.
    It does not see the group, but if `estimator` uses a sensitive column, decisions still depend on
    it. The task follows from `estimator`, and the targets and decision policies are those of
    `FairClassifier` or `FairRegressor`. `estimator` is never refitted, not even by `clone`.

    Parameters
    ----------
    estimator : estimator, default=None
        A fitted classifier with `predict_proba` or `decision_function`, a regressor, a pipeline
        that ends in one, or a LightGBM Booster. With None, every method needs `scores`.
    cross_fit : bool or "auto", default="auto"
        Whether training and the verdict use the out-of-fold scores of five clones of `estimator`.
        "auto" does if `estimator` has memorised the rows. False is for rows that it never saw.
    max_parity_gap : float, default=None
        The largest difference between groups in selection rate. 1.0 leaves the model unchanged.
    max_opportunity_gap : float, default=None
        The largest difference between groups in true positive rate.
    max_odds_gap : float, default=None
        The largest difference between groups in true or false positive rate.
    min_impact_ratio : float, default=None
        The smallest ratio of the lowest selection rate to the highest.
    max_score_gap : float, default=None
        The largest difference between groups in selection rate at any threshold of the score.
    max_mean_gap : float, default=None
        For a regressor, the largest difference between groups in mean prediction.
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
        By column name or position: 1 if the correction may only rise with the column, -1 if it may
        only fall, 0 for no constraint. The sum is monotone only if `estimator` is.
    candidate : int, default=None
        The index of the row of `frontier_` to deliver. None selects one.
    pos_label : scalar, default=None
        The favourable class. None means the estimator's `pos_label_`, or else 1 or True.
    test_size : float, default=0.1
        The fraction of rows held out from training and selection, for `verdict_`; 0 for no
        verdict. If that is under 300 rows, the verdict is cross-validated over all rows instead.
    validation_size : float, default=0.1
        The fraction of the other rows on which the encoder is not fitted. They train the model.
    include_sensitive : bool, default=False
        Whether the correction sees a sensitive column of `X`. `estimator` gets it regardless.
    min_group_rows : int, default=30
        The number of people that a group needs to be constrained.
    types : dict, default=None
        "number", "date" or "category" by column name. A column listed here is never dropped.
    keep : list, default=None
        Columns to use although they would be dropped, such as a protected attribute.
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
    estimator_ : estimator or None
        The model that is corrected, which is `estimator` itself and not a copy.
    cross_fitted_ : bool
        Whether clones' scores replaced the estimator's in `fit`. `save` omits it.
    frontier_ : DataFrame
        A row per candidate, measured out of fold. Row 0 is the model without a correction.
    threshold_ : float or None
        `predict` is favourable exactly where the favourable class's probability exceeds it. None
        unless the task is binary.
    verdict_ : {"met", "missed", "inconclusive"} or None
        The verdict on held-out rows. The other attributes are also those of `FairClassifier`.

    Examples
    --------
    >>> import evenhand
    >>> from sklearn.naive_bayes import GaussianNB
    >>> table = evenhand.load_study("adult")[0].head(2000)
    >>> X = table[["age", "education-num", "hours-per-week"]]
    >>> y, sex = table["income"] == ">50K", table["sex"]
    >>> existing = GaussianNB().fit(X, y)
    >>> model = evenhand.FairPostProcessor(existing, max_parity_gap=0.1, test_size=0.2)
    >>> model = model.set_params(disentanglement={"max_steps": 20})
    >>> model.fit(X, y, sensitive_features=sex).estimator_ is existing
    True
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        cross_fit: bool | Literal["auto"] = "auto",
        max_parity_gap: float | None = None,
        max_opportunity_gap: float | None = None,
        max_odds_gap: float | None = None,
        min_impact_ratio: float | None = None,
        max_score_gap: float | None = None,
        max_mean_gap: float | None = None,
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
        encoding: Mapping[str, Any] | None = None,
        disentanglement: Mapping[str, Any] | None = None,
        random_state: Any = 0,
        device: str = "cpu",
    ) -> None:
        self.estimator = estimator
        self.cross_fit = cross_fit
        self.max_parity_gap = max_parity_gap
        self.max_opportunity_gap = max_opportunity_gap
        self.max_odds_gap = max_odds_gap
        self.min_impact_ratio = min_impact_ratio
        self.max_score_gap = max_score_gap
        self.max_mean_gap = max_mean_gap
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
        self.encoding = encoding
        self.disentanglement = disentanglement
        self.random_state = random_state
        self.device = device

    @translate_errors()
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sensitive_features: Any = None,
        entity_ids: Any = None,
        sample_weight: Any = None,
        scores: Any = None,
    ) -> Self:
        """Learn candidate corrections, select one, and evaluate it on held-out rows.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, as `estimator` takes them.
        y : array-like of shape (n_samples,)
            The outcomes, as `estimator` was trained on them. A row with a missing one is dropped.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            Each row's group. `grouping` says how several columns are compared. Required.
        entity_ids : array-like of shape (n_samples,) or (n_samples, n_columns), default=None
            Rows with equal values are one person. None detects an identifier in `X` or its index.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights, for training and for every figure. A row of weight 0 is dropped.
        scores : array-like, default=None
            The model's output for these rows, such as your own out-of-fold scores, in a form that
            `predict` takes. Neither `estimator` nor a clone then scores them.

        Returns
        -------
        self : estimator

        Examples
        --------
        >>> model = model.fit(X, y, sensitive_features=sex)
        """
        arguments = (X, y, sensitive_features, entity_ids, sample_weight, scores)
        problem = read_correction_problem(self, *arguments)
        self._fit_problem(X, problem)
        if problem.may_be_memorised:
            targets, decision, _, _, encoding, parameters, seed = problem.settings
            _, train, validation, _ = prepare_splits(problem.dataset, encoding)
            training = (targets, decision, parameters, seed, self.device)
            assert self._fair_model is not None
            check = stages.check_existing_scores(self._fair_model, train, validation, *training)
            for alert in format_score_alerts({"score_check": check}):
                warn_at_caller(alert)
        return self

    @translate_errors()
    def search_alternatives(
        self,
        X: Any,
        y: Any,
        *,
        sensitive_features: Any = None,
        entity_ids: Any = None,
        sample_weight: Any = None,
        scores: Any = None,
        alternatives: Mapping[str, Any] | None = None,
    ) -> AlternativesResult:
        """Compare a binary `estimator` with less discriminatory alternatives.

        They are corrected versions of it, new models, and new models without each of the strongest
        proxies, all at its selection rate. The fraction `test_size` of the rows judges them, and
        a larger one gives narrower intervals. This object need not be fitted, and is not changed.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            As for `fit`.
        y : array-like of shape (n_samples,)
            As for `fit`.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            As for `fit`.
        entity_ids : array-like of shape (n_samples,) or (n_samples, n_columns), default=None
            As for `fit`.
        sample_weight : array-like of shape (n_samples,), default=None
            As for `fit`.
        scores : array-like, default=None
            As for `fit`.
        alternatives : dict, default=None
            Overrides of the `alternatives` parameters.

        Returns
        -------
        result : AlternativesResult

        Examples
        --------
        >>> search = model.search_alternatives(X, y, sensitive_features=sex)
        >>> search.table.index[0]
        'existing'
        """
        search_parameters = AlternativesParameters.from_mapping(alternatives or {})
        arguments = (X, y, sensitive_features, entity_ids, sample_weight, scores)
        problem = read_correction_problem(self, *arguments, keeps_test_rows=True)
        targets, decision, _, split, encoding, parameters, seed = settings = problem.settings
        if problem.labels.task != "binary":
            raise InputError(
                f"search_alternatives needs a binary model, but the task is {problem.labels.task}. "
                "`frontier_` compares the corrections of any model."
            )
        if Split.TEST not in problem.dataset.splits:
            raise InputError("search_alternatives needs test rows: set test_size above 0.")
        without_verdict = replace(problem, settings=settings._replace(split=split.replace(test=0)))
        corrected = clone(self)._fit_problem(X, without_verdict)
        _, train, validation, test = prepare_splits(problem.dataset, encoding)
        training = (search_parameters, parameters, seed, self.device)
        model = corrected._fair_model
        search = stages.fit_alternatives(model, train, validation, targets, decision, *training)
        metrics, classifiers = stages.evaluate_alternatives(
            search, train, test, targets, search_parameters, EvaluationParameters(), seed
        )
        for alert in format_score_alerts(metrics) if problem.may_be_memorised else []:
            warn_at_caller(alert)
        models = {
            name: type(self)._from_saved_model(saved)._attach(self.estimator, False)
            if classifiers[name].explainer.model.needs_scores
            else FairClassifier._from_saved_model(saved)
            for name, saved in stages.pack_alternatives(classifiers, corrected._saved_model).items()
        }
        return AlternativesResult(metrics, models)

    def _fit_problem(self, X: Any, problem: CorrectionProblem) -> Self:
        existing, explain = problem.existing, None
        if existing and problem.settings.targets.max_explanation_gap is not None:
            rows = (problem.frame, problem.rows, problem.dataset)
            explain = partial(explain_test_rows, existing, *rows, problem.settings)
        self._fit_dataset(
            *(X, problem.frame, problem.labels, problem.dataset, problem.settings, explain),
            score_columns=problem.score_columns,
            estimator_digest=existing and compute_estimator_digest(existing.estimator),
        )
        self._existing, self.cross_fitted_ = existing, problem.is_cross_fitted
        self.estimator_ = self.estimator
        return self
