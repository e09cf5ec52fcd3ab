"""`FairClassifier` with many classes, and `FairRegressor`."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp
from sklearn.metrics import r2_score

import evenhand
from evenhand import EvenhandWarning, FairClassifier, FairRegressor, InputError

pytestmark = pytest.mark.filterwarnings("ignore::evenhand.EvenhandWarning")

QUICK = {"test_size": 0, "disentanglement": {"max_steps": 10, "small_table": 0}}


def make_table(row_count, seed):
    rng = np.random.default_rng(seed)
    is_male, skill = rng.random(row_count) < 0.5, rng.normal(size=row_count)
    hours = 35 + 6 * is_male + rng.normal(0, 4, row_count)
    pay = 50_000 + 8000 * skill + 900 * (hours - 38) + rng.normal(0, 4000, row_count)
    grade = np.array(["low", "middle", "high"])[np.digitize(pay, [45_000, 55_000])]
    X = pd.DataFrame({"skill": skill, "hours": hours, "site": rng.choice(list("abc"), row_count)})
    return X, pay, grade, np.where(is_male, "M", "F")


X, PAY, GRADE, SEX = make_table(4000, 0)
NEW_X, NEW_PAY, NEW_GRADE, NEW_SEX = make_table(20_000, 1)


@pytest.fixture(scope="module")
def regressor():
    model = FairRegressor(max_parity_gap=0.08, monotonic_cst={"skill": 1})
    return model.fit(X, PAY, sensitive_features=SEX)


@pytest.fixture(scope="module")
def classifier():
    return FairClassifier(max_parity_gap=0.08).fit(X, GRADE, sensitive_features=SEX)


@pytest.fixture(params=["regressor", "classifier"])
def model(request):
    return request.getfixturevalue(request.param)


def test_regressor_within_limit_on_new_rows(regressor):
    predictions = regressor.predict(NEW_X)
    assert ks_2samp(predictions[NEW_SEX == "M"], predictions[NEW_SEX == "F"]).statistic < 0.11
    assert regressor.score(NEW_X, NEW_PAY) == pytest.approx(r2_score(NEW_PAY, predictions))
    assert regressor.score(NEW_X, NEW_PAY) > 0.65
    assert len(np.unique(predictions)) > 0.9 * len(NEW_X)


def test_regressor_monotone_in_named_column(regressor):
    rows = NEW_X[:200]
    curves = [regressor.predict(rows.assign(skill=value)) for value in np.linspace(-2, 2, 21)]
    assert np.diff(curves, axis=0).min() >= -1e-6


def test_classifier_within_limit_on_new_rows(classifier):
    predictions, probabilities = classifier.predict(NEW_X), classifier.predict_proba(NEW_X)
    assert np.ptp(pd.crosstab(NEW_SEX, predictions, normalize="index"), axis=0).max() < 0.11
    assert classifier.classes_.tolist() == ["high", "low", "middle"]
    np.testing.assert_array_equal(classifier.classes_[probabilities.argmax(1)], predictions)
    assert classifier.score(NEW_X, NEW_GRADE) == np.mean(predictions == NEW_GRADE) > 0.6


def test_verdict_and_frontier_present(model):
    assert [target["measure"] for target in model.targets_] == ["parity_gap"]
    assert model.verdict_ in ("met", "inconclusive")
    assert model.frontier_["parity_gap"][0] > 0.15


def test_prediction_depends_on_row_alone(model):
    alone = pd.Series([model.predict(NEW_X[index : index + 1])[0] for index in range(10)])
    pd.testing.assert_series_equal(alone, pd.Series(list(model.predict(NEW_X)[:10])))


def test_loaded_model_equals_fitted(model, tmp_path):
    model.save(tmp_path / "model")
    loaded, rows = evenhand.load(tmp_path / "model"), NEW_X[:20]
    assert (type(loaded), loaded.get_params()) == (type(model), model.get_params())
    np.testing.assert_array_equal(loaded.predict(rows), model.predict(rows))
    pd.testing.assert_frame_equal(loaded.explain(rows), model.explain(rows))
    other_class = FairClassifier if isinstance(model, FairRegressor) else FairRegressor
    with pytest.raises(InputError, match=f"Load it with {type(model).__name__}"):
        other_class.load(tmp_path / "model")


def test_empty_row_gets_no_prediction(model):
    predictions = model.predict(NEW_X[:20].reindex(range(21)))
    assert pd.isna(predictions).tolist() == [False] * 20 + [True]


def test_regressor_explanation_in_label_unit(regressor):
    rows = NEW_X[:50].query("-1.5 < skill < 1.5")
    assert np.ptp(regressor.predict(rows) - regressor.explain(rows).sum(axis=1)) < 1


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("pos_label", "high"),
        ("threshold", 0.3),
        ("selection_rate", 0.3),
        ("costs", (1, 2)),
        ("monotonic_cst", {"skill": 1}),
        ("min_impact_ratio", 0.8),
        ("max_score_gap", 0.1),
    ],
)
def test_binary_parameter_rejected_for_multiclass(name, value):
    with pytest.raises(InputError, match=f"^{name} does not apply to .*multiclass"):
        FairClassifier(**{name: value}).fit(X, GRADE, sensitive_features=SEX)


def test_wrong_estimator_names_the_other():
    with pytest.raises(InputError, match=r"continuous.*FairRegressor"):
        FairClassifier().fit(X, PAY, sensitive_features=SEX)
    with pytest.raises(InputError, match=r"holds text.*FairClassifier"):
        FairRegressor().fit(X, GRADE, sensitive_features=SEX)


def test_rare_class_text_absent_from_saved_model(tmp_path):
    labels = ["ask Jane Roe", "n/a", *GRADE[2:]]
    with pytest.warns(EvenhandWarning, match="2 row.s. have no label"):
        model = FairClassifier(**QUICK).fit(X, labels, sensitive_features=SEX)
    model.save(tmp_path / "model")
    assert model.classes_.tolist() == ["high", "low", "middle"]
    assert not any(b"Roe" in path.read_bytes() for path in (tmp_path / "model").iterdir())


def test_intervals_become_text_classes_in_order():
    bands = pd.cut(PAY, [-np.inf, 45_000, 55_000, np.inf])
    model = FairClassifier(**QUICK).fit(X, bands, sensitive_features=SEX)
    assert model.classes_.tolist() == bands.categories.astype(str).tolist()
    assert model.score(X, bands) == np.mean(model.predict(X) == bands.astype(str))


@pytest.mark.parametrize("estimator_class", [FairClassifier, FairRegressor])
def test_small_table_verdict_cross_validated(estimator_class):
    labels = (PAY if estimator_class is FairRegressor else GRADE)[:300]
    for limit in (0.2, 1.0):
        model = estimator_class(max_parity_gap=limit, disentanglement=QUICK["disentanglement"])
        model.fit(X[:300], labels, sensitive_features=SEX[:300])
        assert sum(group["count"] for group in model.metrics_["model"]["groups"]) == 300
