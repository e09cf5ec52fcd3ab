"""The figures and the verdict of multiclass and regression predictions."""

import json
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from pydantic import TypeAdapter
from scipy.special import softmax
from scipy.stats import ks_2samp
from sklearn import metrics

from evenhand.core.evaluation.decisions import compare_decisions, measure_decisions
from evenhand.core.evaluation.results import DecisionChange, ModelEvaluation
from evenhand.core.evaluation.shapley_sampling import sample_shapley
from evenhand.core.evaluation.verdict import evaluate_targets
from evenhand.core.metrics.group_counts import count_groups
from evenhand.core.parameters.targets import Targets
from evenhand.core.tasks import MulticlassTask, RegressionTask

MULTICLASS, REGRESSION = MulticlassTask(4), RegressionTask()
TASKS = pytest.mark.parametrize("task", [MULTICLASS, REGRESSION], ids=lambda task: task.name)


def simulate(task, row_count=1500, shift=0.5, seed=0):
    """Return the decisions, labels, sensitive columns and logits of three teams."""
    rng = np.random.default_rng(seed)
    codes = rng.choice(3, row_count, p=[0.5, 0.3, 0.2])
    sensitive = pd.DataFrame({"team": pd.Categorical.from_codes(codes, ["a", "b", "c"])})
    if task == REGRESSION:
        logits = rng.normal(shift * codes)
        return 100 * logits, 100 * rng.normal(logits), sensitive, logits
    logits = rng.normal(np.outer(shift * codes, np.eye(4)[2]))
    return logits.argmax(1), rng.gumbel(logits).argmax(1), sensitive, logits


def get_largest_gap(rates):
    return (rates.max() - rates.min()).max()


@pytest.mark.parametrize("is_weighted", [False, True])
def test_multiclass_figures_match_pandas_and_scikit_learn(is_weighted):
    decisions, labels, sensitive, logits = simulate(MULTICLASS)
    counts = np.random.default_rng(0).integers(1, 4 if is_weighted else 2, len(labels))
    weights = counts.astype(float) if is_weighted else None
    result = measure_decisions(
        decisions, labels, sensitive, logits=logits, weights=weights, task=MULTICLASS
    )
    decisions, labels, team, logits = (
        np.repeat(each, counts, 0) for each in (decisions, labels, sensitive["team"].array, logits)
    )
    rates = pd.crosstab(team, decisions, normalize="index")
    cells = pd.crosstab([team, labels], decisions, normalize="index").unstack()
    expected = {
        "accuracy": metrics.accuracy_score(labels, decisions),
        "log_loss": metrics.log_loss(labels, softmax(logits, 1)),
        "majority_accuracy": np.bincount(labels).max() / len(labels),
        "parity_gap": get_largest_gap(rates),
        "opportunity_gap": get_largest_gap(cells[[(k, k) for k in range(4)]]),
        "odds_gap": get_largest_gap(cells),
    }
    assert {key: result[key]["value"] for key in expected} == pytest.approx(expected)
    for key, score in (("recall", metrics.recall_score), ("precision", metrics.precision_score)):
        values = [each[key]["value"] for each in result["classes"]]
        assert values == pytest.approx(score(labels, decisions, average=None))
    values = [[rate["value"] for rate in group["class_rates"]] for group in result["groups"]]
    np.testing.assert_allclose(values, rates)
    values = [[rate["value"] for rate in group["recalls"]] for group in result["groups"]]
    np.testing.assert_allclose(values, cells[[(k, k) for k in range(4)]])


@pytest.mark.parametrize("is_weighted", [False, True])
def test_regression_figures_match_scipy_and_scikit_learn(is_weighted):
    decisions, labels, sensitive, _ = simulate(REGRESSION)
    counts = np.random.default_rng(0).integers(1, 4 if is_weighted else 2, len(labels))
    weights = counts.astype(float) if is_weighted else None
    result = measure_decisions(decisions, labels, sensitive, weights=weights, task=REGRESSION)
    decisions, labels, team = (
        np.repeat(each, counts) for each in (decisions, labels, sensitive["team"].to_numpy())
    )
    samples = [decisions[team == name] for name in "abc"]
    expected = {
        "r2": metrics.r2_score(labels, decisions),
        "rmse": metrics.root_mean_squared_error(labels, decisions),
        "mae": metrics.mean_absolute_error(labels, decisions),
        "parity_gap": max(ks_2samp(*pair).statistic for pair in combinations(samples, 2)),
        "mean_gap": np.ptp([sample.mean() for sample in samples]),
    }
    assert {key: result[key]["value"] for key in expected} == pytest.approx(expected)
    group = result["groups"][0]
    assert group["mean_error"]["value"] == pytest.approx((decisions - labels)[team == "a"].mean())
    quantiles = list(group["quantiles"].values())
    assert quantiles == pytest.approx(np.percentile(samples[0], [10, 25, 50, 75, 90]), abs=3)
    assert not set(quantiles) & set(decisions)


@TASKS
@pytest.mark.parametrize("seed", range(8))
def test_evaluation_of_irregular_rows_is_strict_json(task, seed):
    rng = np.random.default_rng(seed)
    row_count = [3, 12, 60, 400][seed % 4]
    decisions, labels, sensitive, logits = simulate(task, row_count, seed=seed)
    sensitive["sex"] = pd.Categorical(rng.choice(["F", "M", None], row_count, p=[0.5, 0.4, 0.1]))
    is_missing = rng.random(row_count) < [0.1, 1][seed == 7]
    labels = np.where(is_missing, np.nan if task == REGRESSION else -1, labels)
    entities = rng.integers(row_count, size=row_count) if seed > 3 else None
    weights = rng.lognormal(size=row_count) if seed % 3 else None
    targets = Targets(grouping="both")
    result = measure_decisions(
        decisions,
        labels,
        sensitive,
        logits=logits,
        entities=entities,
        weights=weights,
        targets=targets,
        task=task,
    )
    TypeAdapter(ModelEvaluation).validate_json(json.dumps(result, allow_nan=False), strict=True)
    assert evaluate_targets(result, targets, sensitive.columns)["verdict"] != "met"
    counts = count_groups(sensitive, (), entities, weights)
    change = compare_decisions(decisions[::-1], decisions, labels, counts, task)
    TypeAdapter(DecisionChange).validate_json(json.dumps(change, allow_nan=False), strict=True)


@TASKS
@pytest.mark.parametrize(("shift", "expected"), [(0, "met"), (0.5, "missed")])
def test_verdict_follows_the_true_gap(task, shift, expected):
    decisions, labels, sensitive, _ = simulate(task, 20_000, shift)
    result = measure_decisions(decisions, labels, sensitive, task=task)
    assert (
        evaluate_targets(result, Targets(), ["team"], objective="accuracy")["verdict"] == expected
    )


@pytest.mark.parametrize(
    ("task", "is_constant", "expected"),
    [
        (MULTICLASS, True, "constant"),
        (REGRESSION, True, "constant"),
        (MULTICLASS, False, "no_better_than_majority"),
        (REGRESSION, False, "no_better_than_mean"),
    ],
)
def test_verdict_of_degenerate_predictions_is_not_met(task, is_constant, expected):
    decisions, labels, sensitive, _ = simulate(task, 5000)
    decisions = np.ones_like(decisions) if is_constant else np.roll(decisions, 1)
    result = measure_decisions(decisions, labels, sensitive, task=task)
    summary = evaluate_targets(result, Targets(max_parity_gap=0.5), ["team"], objective="accuracy")
    assert (summary["verdict"], summary["degenerate"]) == ("inconclusive", expected)
    assert not result["beats_chance"]


def test_accurate_predictions_of_skewed_label_beat_chance():
    _, _, sensitive, logits = simulate(REGRESSION, 300)
    decisions = np.exp(np.append(logits[1:], 7))
    labels = decisions * np.random.default_rng(0).lognormal(0, 0.3, 300)
    result = measure_decisions(decisions, labels, sensitive, task=REGRESSION)
    assert result["r2"]["value"] > 0.5 and result["beats_chance"]


def measure_with_outlier():
    """Return the figures of accurate predictions, with one label mistyped as a million."""
    decisions, labels, sensitive, _ = simulate(REGRESSION, 400)
    labels[decisions.argmin()] = 1e6
    return measure_decisions(decisions, labels, sensitive, task=REGRESSION)


def test_accurate_predictions_with_outlying_label_are_not_degenerate():
    result = measure_with_outlier()
    summary = evaluate_targets(result, Targets(max_parity_gap=0.9), ["team"], objective="accuracy")
    assert result["r2"]["value"] < 0 and summary["degenerate"] is None


def test_rmse_interval_with_outlying_label_excludes_zero():
    result = measure_with_outlier()
    for figures in (result, *result["groups"]):
        assert 50 < figures["rmse"]["low"] < figures["rmse"]["value"]


@TASKS
def test_parity_gap_with_reference_ignores_other_pairs(task):
    decisions, _, sensitive, _ = simulate(task)
    targets = Targets(reference_groups={"team": "b"})
    gap = measure_decisions(decisions, None, sensitive, targets=targets, task=task)["parity_gap"]
    expected = max(
        measure_decisions(decisions[rows], None, sensitive[rows], task=task)["parity_gap"]["value"]
        for rows in (sensitive["team"] != "a", sensitive["team"] != "c")
    )
    assert gap["value"] == pytest.approx(expected)


@TASKS
def test_intervals_do_not_narrow_when_rows_repeat(task):
    decisions, labels, sensitive, _ = simulate(task)
    rows = np.arange(len(labels)).repeat(4)
    once = measure_decisions(decisions, labels, sensitive, task=task)
    repeated = measure_decisions(
        decisions[rows], labels[rows], sensitive.iloc[rows], entities=rows, task=task
    )
    for key in ("parity_gap", "mean_gap", "r2") if task == REGRESSION else ("parity_gap",):
        assert repeated[key] == pytest.approx(once[key], rel=0.01)


@TASKS
def test_figures_do_not_depend_on_a_group_of_four(task):
    decisions, labels, sensitive, _ = simulate(task)
    sensitive["team"] = sensitive["team"].cat.add_categories("tiny")
    sensitive.loc[:3, "team"] = "tiny"
    before = measure_decisions(decisions, labels, sensitive, task=task)
    decisions[:4] = (decisions[:4] + 1) % 4
    assert measure_decisions(decisions, labels, sensitive, task=task) == before


def test_opportunity_target_is_not_met_without_a_recall():
    decisions, labels, sensitive, _ = simulate(MULTICLASS)
    labels[np.flatnonzero((labels == 0) & (sensitive["team"] == "c"))[4:]] = 1
    result = measure_decisions(decisions, labels, sensitive, task=MULTICLASS)
    assert result["groups"][2]["recalls"][0] is None
    summary = evaluate_targets(result, Targets(max_opportunity_gap=0.9), ["team"])
    assert summary["verdict"] == "inconclusive"
    assert "too few people to judge “c”" in summary["reasons"][-1]


def test_r2_change_is_the_difference_of_both_models():
    before, labels, sensitive, _ = simulate(REGRESSION)
    change = compare_decisions(before, before / 2, labels, count_groups(sensitive), REGRESSION)
    expected = metrics.r2_score(labels, before / 2) - metrics.r2_score(labels, before)
    assert change["r2_change"]["value"] == pytest.approx(expected)


def test_shapley_draws_of_linear_class_logits_have_no_noise():
    rng = np.random.default_rng(0)
    rows, coefficients = rng.normal(size=(200, 3)), 100 * rng.normal(size=(3, 4))
    background, classes = rows[:20], (rows @ coefficients).argmax(1)

    def make_value_function(indices):
        return lambda masks: np.where(masks[:, None], rows, background[indices]) @ coefficients

    sample = sample_shapley(
        make_value_function, rows.shape, 20, 0, classes=classes, max_logit=np.inf
    )
    centred = coefficients - coefficients.mean(1, keepdims=True)
    expected = (rows - background.mean(0)) * centred[:, classes].T
    np.testing.assert_allclose(sample.attributions, expected, atol=0.01)
    assert sample.draws.std(1).max() < 0.01
