"""The cross-validated verdict of a table whose test split would be too small."""

import numpy as np
import pandas as pd
import pytest
import torch

from evenhand import FairClassifier
from evenhand.core.stages import cross_validation as stage
from evenhand.estimators import fair_estimator

pytestmark = pytest.mark.filterwarnings("ignore::evenhand.EvenhandWarning")


@pytest.fixture
def fit_small_table(model_builder, monkeypatch):
    """Return a function that fits 600 rows, and returns the model and its `CrossValidation`."""
    table, results = model_builder.make_loans(600, seed=0), [None]

    def record_result(*arguments):
        results.append(stage.cross_validate_classifier(*arguments))
        return results[-1]

    monkeypatch.setattr(fair_estimator, "cross_validate_classifier", record_result)

    def fit(entity_ids=None, **parameters):
        defaults = {"max_parity_gap": 0.1, "disentanglement": {"max_steps": 20}}
        model = FairClassifier(pos_label="repaid", **defaults | parameters)
        X, y = table[["hours", "income", "debts", "job"]], table["outcome"]
        return model.fit(X, y, sensitive_features=table["sex"], entity_ids=entity_ids), results[-1]

    return fit


@pytest.mark.parametrize("limit", [0.1, 1.0])
def test_verdict_covers_all_rows_and_model_trains_on_all(fit_small_table, new_rows, limit):
    model, result = fit_small_table(max_parity_gap=limit)
    evaluation = model.metrics_["model"]
    assert evaluation["rows"] == len(result.dataset) == 600
    accuracy = np.mean(result.selected.decisions == result.dataset.labels)
    assert evaluation["accuracy"]["value"] == pytest.approx(accuracy) and accuracy > 0.65
    expected, _ = fit_small_table(max_parity_gap=limit, test_size=0)
    assert expected.verdict_ is None and model.verdict_ is not None
    np.testing.assert_array_equal(model.predict_proba(new_rows), expected.predict_proba(new_rows))


def test_folds_hold_out_each_person_once_from_model_and_encoder(fit_small_table, monkeypatch):
    fit_classifier, trained_people, encoders = stage.fit_classifier, [], []

    def record_fit(encoder, train, validation, *arguments, **options):
        trained_people.extend({*train.dataset.entities, *validation.dataset.entities})
        encoders.append(encoder.model_dump_json())
        return fit_classifier(encoder, train, validation, *arguments, **options)

    monkeypatch.setattr(stage, "fit_classifier", record_fit)
    fit_small_table(entity_ids=np.arange(600) // 3)
    assert np.bincount(trained_people).tolist() == [4] * 200
    assert len(set(encoders)) == 5


@pytest.mark.parametrize("limit", [0.05, 1.0])
def test_verdict_does_not_reward_memorised_labels(limit):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(0, 25, (500, 12))).astype("category")
    model = FairClassifier(max_parity_gap=limit)
    model.fit(X, rng.integers(0, 2, 500), sensitive_features=rng.integers(0, 2, 500))
    assert model.metrics_["model"]["accuracy"]["value"] < 0.57


def test_inactive_limit_needs_no_refit(fit_small_table, monkeypatch):
    monkeypatch.delattr(stage, "fit_classifier")
    model, result = fit_small_table(max_parity_gap=1.0, max_explanation_gap=1.0)
    assert len(result.selected.logits) == model.metrics_["model"]["rows"] == 600


def test_folds_deliver_requested_candidate(fit_small_table):
    _, selected = fit_small_table()
    _, unconstrained = fit_small_table(candidate=0)
    np.testing.assert_array_equal(unconstrained.selected.logits, selected.baseline.logits)
    assert not np.array_equal(selected.selected.decisions, selected.baseline.decisions)


def test_predictions_are_independent_of_thread_count(fit_small_table):
    original_count, results = torch.get_num_threads(), []
    try:
        for thread_count in (1, 2):
            torch.set_num_threads(thread_count)
            results.append(fit_small_table()[1].selected.logits)
    finally:
        torch.set_num_threads(original_count)
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(
    ("parameters", "row_count"), [({"confidence": 0.9}, 60), ({"test_size": 0.5}, 300)]
)
def test_confidence_or_enough_test_rows_skips_cross_validation(
    fit_small_table, parameters, row_count
):
    model, result = fit_small_table(**parameters)
    assert result is None and model.metrics_["model"]["rows"] == row_count
