"""The evaluation of a fitted classifier: its policy, its candidates and cross-validation."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from evenhand.core.data.assembly import build_dataset
from evenhand.core.data.dataset import Split
from evenhand.core.data.roles import Roles
from evenhand.core.data.splitting import assign_splits
from evenhand.core.evaluation.cross_validation import CrossValidation
from evenhand.core.models.protocols import Predictions
from evenhand.core.parameters.data import DataParameters, SplitParameters
from evenhand.core.parameters.decision import DecisionParameters
from evenhand.core.parameters.disentanglement import DisentanglementParameters
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.parameters.evaluation import EvaluationParameters
from evenhand.core.parameters.targets import Targets
from evenhand.core.preprocessing.encoded_dataset import split_encoded_dataset
from evenhand.core.preprocessing.encoder import fit_encoder
from evenhand.core.stages import evaluation as stages
from evenhand.core.stages.classifier import fit_classifier

ROW_COUNT = 3000
TARGETS = Targets(max_parity_gap=0.1, grouping="separate", reference_groups={"sex": "M"})
PARAMETERS = EvaluationParameters(permutations=19, explained_rows=200)


@pytest.fixture(scope="module")
def study():
    """Return a model that selects 30% of weighted rows, and its train and test rows."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "sex": rng.choice(["F", "M"], ROW_COUNT),
            "team": np.r_[["small"] * 20, rng.choice(["a", "b"], ROW_COUNT - 20)],
            "tenure": rng.normal(size=ROW_COUNT),
            "weight": rng.integers(1, 4, ROW_COUNT),
        }
    )
    table["pay"] = rng.normal(1.0 * (table["sex"] == "M"))
    table["hired"] = table["pay"] + table["tenure"] + rng.normal(size=ROW_COUNT) > 0.5
    data = DataParameters(
        label="hired", favourable="True", sensitive=["sex", "team"], weight="weight"
    )
    roles = Roles.from_table(table, None, data)
    dataset = build_dataset(roles, assign_splits(roles, SplitParameters(test=0.3), seed=0), seed=0)
    train_split = dataset.select_splits(Split.TRAIN)
    encoder = fit_encoder(train_split.features, train_split.labels, EncodingParameters())
    train, validation, test = split_encoded_dataset(dataset, encoder.encode(dataset.features))
    decision, parameters = DecisionParameters(selection_rate=0.3), DisentanglementParameters()
    model = fit_classifier(encoder, train, validation, TARGETS, decision, parameters, 0, "cpu")
    return model, train, test


def test_policy_threshold_is_the_deciding_probability(study):
    model, _, test = study
    metrics = stages.evaluate_classifier(*study, TARGETS, PARAMETERS, 0, always_explain=False)
    policy, probabilities = metrics["policy"], expit(model.selected.predict_logits(test.encoded))
    assert (policy["objective"], policy["selection_rate"]) == ("selection_rate", 0.3)
    expected = model.selected.predict(test.encoded).decisions
    assert np.array_equal(probabilities > policy["threshold"], expected)
    assert metrics["model"]["weighted"] and metrics["cross_validation"] is None
    assert "leave out “small”" in metrics["reasons"][-1]


def test_candidate_test_figures_match_their_models(study):
    model, _, test = study
    candidates = stages.evaluate_selection(model, test, TARGETS)["selection"]["candidates"]
    (chosen,) = (candidate for candidate in candidates[1:] if candidate["chosen"])
    for candidate, evaluation in [
        (chosen, stages.evaluate_classifier(*study, TARGETS, PARAMETERS, 0)["model"]),
        (candidates[0], stages.evaluate_baseline(*study, TARGETS, PARAMETERS, 0)["baseline"]),
    ]:
        expected = {name: evaluation[name]["value"] for name in candidate["test"]}
        assert candidate["test"] == pytest.approx(expected, abs=1e-4)
        assert {"auc", "expected_cost", "selection_rate", "score_gap"} <= expected.keys()
        assert candidate["choice"]["selection_rate"] == pytest.approx(0.3, abs=0.01)
        assert evaluation["columns"]["sex"]["explanation_gap"]


@pytest.mark.parametrize(
    ("is_certified", "expected"),
    [(True, "are certified at 97.5% confidence"), (False, "cannot certify the targets at 97.5%")],
)
def test_confidence_has_one_reason(study, is_certified, expected):
    model, train, test = study
    model, targets = replace(model, is_certified=is_certified), TARGETS.replace(confidence=0.975)
    metrics = stages.evaluate_classifier(
        model, train, test, targets, PARAMETERS, 0, always_explain=False
    )
    (reason,) = (reason for reason in metrics["reasons"] if "certif" in reason)
    assert expected in reason
    selection = stages.evaluate_selection(model, test, targets)["selection"]
    assert (selection["confidence"], selection["certified"]) == (0.975, is_certified)


def test_cross_validation_replaces_decision_figures_but_not_explanations(study):
    _, train, test = study
    labels = train.dataset.labels
    correct, wrong = Predictions(labels, labels - 0.5), Predictions(1 - labels, 0.5 - labels)
    stored = CrossValidation(train.dataset, 5, correct, wrong).to_bundle()
    arguments = (*study, TARGETS, PARAMETERS, 0, CrossValidation.from_bundle(stored))
    metrics = stages.evaluate_classifier(*arguments) | stages.evaluate_baseline(*arguments)
    assert metrics["cross_validation"] == {"folds": 5, "rows": len(train), "test_rows": len(test)}
    assert metrics["verdict"] == "missed"
    assert [metrics[name]["accuracy"]["value"] for name in ("model", "baseline")] == [1, 0]
    assert metrics["change"]["accuracy_change"]["value"] == pytest.approx(1)
    expected = stages.evaluate_classifier(*study, TARGETS, PARAMETERS, 0)["model"]["explanations"]
    assert metrics["model"]["explanations"] == expected
