"""Multiclass, regression and corrections: the limits hold on fresh rows, at a small cost."""

from dataclasses import replace
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from scipy.stats import ks_2samp

from evenhand.core.data.roles import Roles
from evenhand.core.models.classifier import FairModel
from evenhand.core.parameters.data import SplitParameters
from evenhand.core.parameters.decision import DecisionParameters
from evenhand.core.parameters.disentanglement import DisentanglementParameters
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.parameters.targets import Targets
from evenhand.core.stages.classifier import fit_classifier
from evenhand.core.stages.dataset import prepare_dataset
from evenhand.core.stages.preprocessing import prepare_splits

FRESH_ROW_COUNT = 40_000
# By name: the task, and the label as a function of a continuous outcome.
LABELS = {
    "binary": ("binary", lambda outcome: (outcome > 0).astype(np.int8)),
    "classes": ("multiclass", lambda outcome: np.digitize(outcome, [-0.7, 0.7]).astype(np.int8)),
    "number": ("regression", lambda outcome: 50_000 + 10_000 * outcome),
    "skewed": ("regression", lambda outcome: np.exp(0.7 * outcome)),
    "mostly zero": ("regression", lambda outcome: (outcome - 1.5).clip(min=0)),
}


def sample_rows(name, row_count, seed):
    """Return the features, labels, groups, and the scores of a good existing model."""
    rng, (task, make_labels) = np.random.default_rng(seed), LABELS[name]
    groups = rng.integers(2, size=row_count)
    merit, proxy, spread, noise = rng.normal(size=(4, row_count))
    proxy, spread = proxy + 3 * groups - 1.5, spread * (0.3 + groups)
    mean = merit + 0.3 * proxy + 0.4 * spread
    scores = {
        "binary": expit(2.4 * mean),
        "multiclass": softmax(np.outer(2.4 * mean, [-1, 0, 1]) - [1.5, 0, 1.5], axis=1),
        "regression": make_labels(mean),
    }[task]
    features = pd.DataFrame({"merit": merit, "proxy": proxy, "spread": spread})
    return features, make_labels(mean + 0.7 * noise), groups, scores


@cache
def prepare_rows(name, has_scores, row_count):
    features, labels, groups, scores = sample_rows(name, row_count, 0)
    task = LABELS[name][0]
    roles = Roles.from_columns(
        features,
        labels,
        pd.DataFrame({"team": groups.astype(str)}),
        task=task,
        classes=[0, 1, 2] if task == "multiclass" else None,
        scores=scores if has_scores else None,
    )
    dataset = prepare_dataset(roles, SplitParameters(test=0), 0)
    encoder, train, validation, _ = prepare_splits(dataset, EncodingParameters())
    features, labels, groups, scores = sample_rows(name, FRESH_ROW_COUNT, 1)
    encoded = encoder.encode(dataset.metadata.schema_.apply(features))
    return (encoder, train, validation), replace(encoded, scores=scores), labels, groups


def fit_model(name, has_scores=False, row_count=9000, decision=None, **targets):
    """Return the model, and the encoded features, labels and groups of fresh rows."""
    splits, *fresh = prepare_rows(name, has_scores, row_count)
    settings = Targets(**targets), DecisionParameters(**decision or {}), DisentanglementParameters()
    return fit_classifier(*splits, *settings, 0, "cpu"), *fresh


def measure_parity_gap(predictions, groups):
    if predictions.dtype.kind == "f":
        return ks_2samp(predictions[groups == 0], predictions[groups == 1]).statistic
    return np.ptp(pd.crosstab(groups, predictions, normalize="index").to_numpy(), axis=0).max()


def measure_skill(predictions, labels):
    """Return the fraction of a constant prediction's error that `predictions` remove."""
    if labels.dtype.kind == "f":
        return 1 - np.mean((predictions - labels) ** 2) / labels.var()
    return 1 - np.mean(predictions != labels) / (1 - np.bincount(labels).max() / len(labels))


@pytest.mark.parametrize(
    ("name", "has_scores"),
    [*((name, False) for name in list(LABELS)[1:]), *((name, True) for name in list(LABELS)[:3])],
)
def test_parity_limit_holds_on_fresh_rows(name, has_scores):
    model, encoded, labels, groups = fit_model(name, has_scores, max_parity_gap=0.05)
    before, after = (each.predict(encoded).decisions for each in (model.baseline, model.selected))
    assert model.has_feasible_candidate
    assert measure_parity_gap(after, groups) < 0.055 < 0.2 < measure_parity_gap(before, groups)
    assert measure_skill(after, labels) > 0.65 * measure_skill(before, labels)


def test_correction_of_non_negative_amounts_predicts_no_negative_one():
    model, encoded, *_ = fit_model("skewed", True, 1500, max_mean_gap=0.1)
    assert model.task.mean + model.task.deviation * model.selected.predict_logits(encoded).min() < 0
    assert model.selected.predict(encoded).decisions.min() == 0


def test_regression_limit_holds_for_six_unequal_groups_at_small_cost():
    def sample_table(row_count, seed):
        rng = np.random.default_rng(seed)
        groups = rng.choice(6, row_count, p=[0.66, 0.12, 0.1, 0.06, 0.04, 0.02])
        districts = np.where(rng.random(row_count) < 0.7, groups, rng.integers(6, size=row_count))
        merit, noise = rng.normal(size=(2, row_count))
        features = pd.DataFrame({"merit": merit, "district": np.take(list("abcdef"), districts)})
        shifts = np.array([0, 0.5, -0.4, 0.2, -0.6, -0.8])[groups]
        features["grade"] = rng.normal(shifts, 0.5)
        return features, merit + features["grade"].to_numpy() + 0.7 * noise, groups

    (features, labels, groups), fresh = sample_table(20_000, 0), sample_table(100_000, 1)
    teams = pd.DataFrame({"team": groups.astype(str)})
    roles = Roles.from_columns(features, labels, teams, task="regression", keep=list(features))
    dataset = prepare_dataset(roles, SplitParameters(test=0), 0)
    encoder, train, validation, _ = prepare_splits(dataset, EncodingParameters())
    settings = Targets(max_parity_gap=0.1), DecisionParameters(), DisentanglementParameters()
    model = fit_classifier(encoder, train, validation, *settings, 0, "cpu")
    encoded = encoder.encode(dataset.metadata.schema_.apply(fresh[0]))
    before, after = (each.predict(encoded).decisions for each in (model.baseline, model.selected))
    by_group = [after[fresh[2] == group] for group in range(6)]
    gap = max(ks_2samp(*pair, method="asymp").statistic for pair in combinations(by_group, 2))
    assert gap < 0.1
    assert measure_skill(after, fresh[1]) > 0.91 * measure_skill(before, fresh[1])


@pytest.mark.parametrize("name", list(LABELS)[:3])
def test_first_candidate_of_correction_is_existing_model(name):
    model, encoded, *_ = fit_model(name, True, 1500, max_parity_gap=0.1)
    loaded = FairModel.from_bundle(model.to_bundle())
    expected = model.task.encode_scores(encoded.scores)
    np.testing.assert_allclose(loaded.baseline.predict_logits(encoded), expected, atol=1e-9)
    logits, index = loaded.selected.predict_logits(encoded), model.frontier["chosen"].argmax()
    np.testing.assert_allclose(logits, model.predict_candidate_logits(encoded)[index], atol=1e-4)
    assert np.abs(logits - expected).mean() > 0.05


def test_mean_gap_is_limited_in_unit_of_label():
    model, encoded, _, groups = fit_model("number", max_mean_gap=2000)
    means = pd.Series(model.selected.predict(encoded).decisions).groupby(groups).mean()
    assert 1000 < np.ptp(means) < 2150
    assert model.frontier.query("chosen")["mean_gap"].item() == pytest.approx(
        np.ptp(means), abs=500
    )


@pytest.mark.parametrize("metric", ["opportunity_gap", "odds_gap"])
def test_multiclass_error_rate_limit_holds_on_fresh_rows(metric):
    model, encoded, labels, groups = fit_model("classes", **{f"max_{metric}": 0.08})
    gaps = []
    for candidate in (model.baseline, model.selected):
        predictions = candidate.predict(encoded).decisions
        rates = pd.crosstab([groups, labels], predictions, normalize="index").to_numpy()
        differences = np.abs(rates[:3] - rates[3:])
        gaps.append(np.max(differences if metric == "odds_gap" else differences.diagonal()))
    assert gaps[1] < 0.09 < 0.15 < gaps[0]


@pytest.mark.parametrize("name", ["classes", "number"])
def test_explanation_limit_holds_on_fresh_rows(name):
    model, encoded, labels, groups = fit_model(name, row_count=4000, max_explanation_gap=0.1)
    gaps = []
    for candidate in (model.baseline, model.selected):
        attributions = replace(model.explainer, model=candidate).explain(encoded.take(slice(3000)))
        first, second = pd.DataFrame(np.abs(attributions)).groupby(groups[:3000]).mean().to_numpy()
        gaps.append(2 * np.abs(first - second).sum() / (first + second).sum())
    assert gaps[1] < 0.11 < 0.17 < gaps[0]
    assert measure_skill(model.selected.predict(encoded).decisions, labels) > 0.35


@pytest.mark.parametrize("name", ["classes", "number"])
def test_confidence_certifies_other_tasks(name):
    model, encoded, _, groups = fit_model(name, max_parity_gap=0.15, confidence=0.95)
    assert model.is_certified is True
    assert measure_parity_gap(model.selected.predict(encoded).decisions, groups) < 0.15


def test_monotone_regression_never_falls_as_column_rises():
    decision = {"monotone": {"proxy": 1}}
    model, *_ = fit_model("number", row_count=3000, decision=decision, max_parity_gap=0.1)
    (encoder, train, _), *_ = prepare_rows("number", False, 3000)
    features = sample_rows("number", 200, 2)[0]
    predictions = [
        model.selected.predict(
            encoder.encode(train.dataset.metadata.schema_.apply(features.assign(proxy=value)))
        ).decisions
        for value in np.linspace(-5, 5, 21)
    ]
    assert np.diff(predictions, axis=0).min() >= -1e-6
