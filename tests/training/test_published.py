"""`recipe="published"`, and the warnings about λ values that cannot act."""

import warnings

import numpy as np
import pandas as pd
import pytest

import evenhand
from evenhand import EvenhandWarning, FairClassifier, FairRepresentation, InputError
from evenhand.core.parameters.disentanglement import DisentanglementParameters
from evenhand.core.training.disentanglement.published import PublishedTraining
from evenhand.hooks.configuration import load_parameters

SHORT_SCHEDULE = {"max_steps": 4, "adversary_steps": 1}
_rng = np.random.default_rng(0)
GROUPS = _rng.integers(2, size=800)
X = pd.DataFrame({"merit": _rng.normal(size=800), "proxy": _rng.normal(GROUPS)})
Y = (_rng.logistic(size=800) < 3 * X["merit"] + X["proxy"]).astype(int)


def fit_quietly(estimator, y=Y, **arguments):
    with warnings.catch_warnings(action="ignore", category=EvenhandWarning):
        return estimator.fit(X, y, sensitive_features=GROUPS, **arguments)


def make_classifier(overrides=None, **settings):
    settings = {"max_parity_gap": 1.0, "test_size": 0} | settings
    overrides = SHORT_SCHEDULE | (overrides or {})
    return FairClassifier(recipe="published", disentanglement=overrides, **settings)


def test_published_classifier_is_one_member_with_verdict_and_round_trip(tmp_path):
    model = fit_quietly(make_classifier(max_parity_gap=0.05, test_size=0.1))
    assert model.frontier_["chosen"].tolist() == [False, True]
    assert model.verdict_ in ("met", "missed", "inconclusive")
    model.save(tmp_path / "model")
    loaded = evenhand.load(tmp_path / "model")
    assert loaded.recipe == "published"
    with warnings.catch_warnings(action="ignore", category=EvenhandWarning):
        assert loaded.transform(X).shape == (800, 20)
        assert np.array_equal(loaded.predict_proba(X), model.predict_proba(X))
        assert np.isfinite(loaded.explain(X.head(2)).to_numpy()).all()


@pytest.mark.parametrize(
    "overrides",
    [
        {"lambda_rec": 0},
        {"lambda_1": 50},
        {"lambda_2": 0},
        {"lambda_3": 50},
        {"neighbours": 1},
        {"epochs": 0.1},
    ],
)
def test_published_classifier_follows_override_without_constraint(overrides):
    reference, changed = (fit_quietly(make_classifier(o)).transform(X) for o in ({}, overrides))
    assert np.abs(reference - changed).max() > 1e-4


@pytest.mark.parametrize(
    ("settings", "arguments", "name"),
    [
        ({"confidence": 0.9}, {}, "confidence"),
        ({"monotonic_cst": {"merit": 1}}, {}, "monotonic_cst"),
        ({"candidate": 0}, {}, "candidate"),
        ({"overrides": {"folds": 5}}, {}, "disentanglement.folds"),
        ({}, {"sample_weight": 1.0 + GROUPS}, "sample_weight"),
        ({}, {"y": np.arange(800) % 3}, "multiclass"),
    ],
)
def test_published_classifier_rejects_setting_by_name(settings, arguments, name):
    with pytest.raises(InputError, match=f"{name}.* cannot apply to the published recipe"):
        fit_quietly(make_classifier(**settings), **arguments)


def test_published_model_ignores_label_aware_bins(make_study):
    encoder, train, _, test = make_study(2000)
    parameters = DisentanglementParameters(recipe="published", **SHORT_SCHEDULE)
    training = PublishedTraining.from_step_one(encoder, train.dataset, parameters, 0, "cpu")
    by_mode = training.attribute_network.encoder
    assert by_mode.offsets[-1] < encoder.offsets[-1]
    outputs = []
    for each in (encoder, by_mode):
        model = PublishedTraining(each, training.rows, training.attribute_network).train_step_two(
            parameters, 0, "cpu", add_baseline=False
        )
        outputs.append(model.predict_logits(each.encode(test.dataset.features)))
    np.testing.assert_allclose(*outputs)


def test_configuration_gives_paper_values_unless_overridden():
    overrides = {"disentanglement": {"recipe": "published", "lambda_2": 0.03}}
    parameters = load_parameters("compas", overrides)
    network = parameters.disentanglement
    assert (network.lambda_1, network.lambda_2, network.lambda_3) == (1.0, 0.03, 0.1)
    assert (network.epochs, network.adversary_steps, network.local_form) == (100, 20, "norm")
    assert parameters.representation.cells is None
    assert load_parameters("compas").representation.cells == 32


@pytest.mark.parametrize("y", [Y, None])
def test_published_representation_has_paper_width(y):
    model = FairRepresentation(recipe="published", disentanglement=SHORT_SCHEDULE)
    assert fit_quietly(model, y).transform(X).shape == (800, 20)


@pytest.mark.parametrize(
    ("estimator", "y", "message"),
    [
        (
            FairClassifier(max_parity_gap=1.0, test_size=0, disentanglement={"lambda_1": 1}),
            Y,
            "lambda_1=1 had no effect on the classifier",
        ),
        (
            FairRepresentation(representation={"lambda_3": 2, "max_steps": 2}),
            None,
            "lambda_3=2 had no effect on a representation without labels",
        ),
        (
            FairRepresentation(representation={"lambda_2": 0, "neighbours": 8, "max_steps": 2}),
            Y,
            "neighbours=8 had no effect",
        ),
    ],
)
def test_fit_warns_about_inactive_weight(estimator, y, message):
    with pytest.warns(EvenhandWarning, match=message):
        estimator.fit(X, y, sensitive_features=GROUPS)


def test_default_representation_rejects_classifier_parameter():
    with pytest.raises(InputError, match="hidden in `disentanglement` cannot apply"):
        fit_quietly(FairRepresentation(disentanglement={"hidden": [4]}))
