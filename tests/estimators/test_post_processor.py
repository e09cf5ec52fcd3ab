import json
import pickle
import warnings
from types import SimpleNamespace

import lightgbm
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import evenhand
from evenhand import EvenhandWarning, FairPostProcessor, InputError
from evenhand.estimators.estimator_digest import compute_estimator_digest

pytestmark = pytest.mark.filterwarnings("ignore::evenhand.EvenhandWarning")

NUMBERS = ["income", "proxy", "visits"]
QUICK = {"test_size": 0, "disentanglement": {"max_steps": 10, "small_table": 0}}


def draw_rows(row_count, seed):
    rng = np.random.default_rng(seed)
    group = rng.integers(2, size=row_count)
    X = pd.DataFrame(
        {
            "income": rng.normal(0.8 * group - 0.4),
            "proxy": rng.normal(2 * group - 1),
            "visits": rng.integers(4, size=row_count),
            "region": pd.Categorical(rng.choice(["north", "south", "west"], row_count)),
        }
    )
    signal = 1.5 * X["income"] + 0.5 * (X["region"] == "west")
    amount = signal + rng.logistic(size=row_count)
    return SimpleNamespace(
        X=X,
        y=(amount > 0).astype(int),
        amount=amount,
        grade=pd.Series(np.array(["c", "a", "b"])[np.digitize(amount, [-1, 1])]),
        sex=pd.Series(np.array(["F", "M"])[group], name="sex"),
    )


def fit_pipeline(estimator, X, y):
    columns = make_column_transformer(
        (OneHotEncoder(), ["region", "visits"]), ("passthrough", ["income"])
    )
    return make_pipeline(columns, estimator).fit(X, y)


def compute_gap(decisions, sex):
    return np.ptp(pd.Series(decisions).groupby(sex).mean())


@pytest.fixture(scope="module")
def rows():
    return draw_rows(3000, 0)


@pytest.fixture(scope="module")
def new_rows():
    return draw_rows(20_000, 1)


@pytest.fixture(scope="module")
def pipeline(rows):
    return fit_pipeline(LogisticRegression(), rows.X, rows.y)


@pytest.fixture(scope="module")
def corrected(rows, pipeline):
    model = FairPostProcessor(pipeline, selection_rate=0.4, max_parity_gap=0.05, test_size=0.15)
    return model.fit(rows.X, rows.y, sensitive_features=rows.sex)


def test_correction_meets_target_and_rate_on_new_rows(corrected, pipeline, new_rows):
    decisions = corrected.predict(new_rows.X)
    assert compute_gap(pipeline.predict(new_rows.X), new_rows.sex) > 0.25
    assert compute_gap(decisions, new_rows.sex) < 0.07
    assert decisions.mean() == pytest.approx(0.4, abs=0.03)
    assert np.array_equal(
        decisions, corrected.predict_proba(new_rows.X)[:, 1] > corrected.threshold_
    )
    assert not corrected.cross_fitted_


def test_memorised_rows_are_cross_fitted_so_target_holds_on_new_rows(rows, new_rows):
    forest = RandomForestClassifier(25, random_state=0).fit(rows.X[NUMBERS], rows.y)
    model = FairPostProcessor(FrozenEstimator(forest), max_parity_gap=0.05, test_size=0.15)
    with pytest.warns(EvenhandWarning, match="trained on these rows"):
        model.fit(rows.X[NUMBERS], rows.y, sensitive_features=rows.sex)
    assert model.cross_fitted_
    assert compute_gap(model.predict(new_rows.X[NUMBERS]), new_rows.sex) < 0.08
    accuracy = model.score(new_rows.X[NUMBERS], new_rows.y)
    assert model.metrics_["model"]["accuracy"]["value"] == pytest.approx(accuracy, abs=0.06)


@pytest.mark.parametrize(("seen_count", "expected"), [(0, False), (600, True), (1200, True)])
def test_cross_fitting_follows_overlap_with_training_rows(rows, seen_count, expected):
    X, training = rows.X[NUMBERS], slice(1200 - seen_count, None)
    forest = RandomForestRegressor(15, random_state=0).fit(X[training], rows.amount[training])
    model = FairPostProcessor(forest, max_parity_gap=1.0, **QUICK)
    model.fit(X[:1200], rows.amount[:1200], sensitive_features=rows.sex[:1200])
    assert model.cross_fitted_ is expected


def test_memorised_scores_without_estimator_warn(rows):
    scores = 0.8 * rows.y + 0.2 * expit(rows.X["income"])
    with pytest.warns(EvenhandWarning, match="memorised their outcomes"):
        FairPostProcessor(**QUICK).fit(rows.X, rows.y, sensitive_features=rows.sex, scores=scores)


@pytest.mark.parametrize(
    "kind", ["decision_function", "booster", "multiclass", "regressor", "text"]
)
def test_candidate_zero_predicts_as_estimator(rows, kind):
    X, y, parameters = rows.X, rows.y, {}
    if kind == "booster":
        settings = {"objective": "binary", "verbose": -1, "num_threads": 1, "num_leaves": 4}
        estimator = lightgbm.train(settings, lightgbm.Dataset(X, y), 10)
        expected, parameters = estimator.predict(X) > 0.5, {"cross_fit": True}
    else:
        y = {"multiclass": rows.grade, "regressor": rows.amount}.get(kind, y)
        if kind == "text":
            y, parameters = y.map({1: "approved", 0: "declined"}), {"pos_label": "approved"}
        final = {"decision_function": RidgeClassifier(), "regressor": LinearRegression()}
        estimator = fit_pipeline(final.get(kind, LogisticRegression()), X, y)
        expected = estimator.predict(X)
    model = FairPostProcessor(estimator, max_parity_gap=0.1, candidate=0, **QUICK, **parameters)
    assert is_regressor(model) == (kind == "regressor") != is_classifier(model)
    actual = model.fit(X, y, sensitive_features=rows.sex).predict(X)
    assert hasattr(model, "predict_proba") == hasattr(model, "classes_") == (kind != "regressor")
    assert actual.tolist() == (
        pytest.approx(expected) if kind == "regressor" else expected.tolist()
    )
    assert model.score(X, y) > 0.3
    assert np.isfinite(model.explain(X[:2]).to_numpy()).all()


def test_grid_search_keeps_fitted_estimator(rows, pipeline):
    model = FairPostProcessor(pipeline, cross_fit=False, **QUICK)
    assert clone(model).estimator is pipeline
    search = GridSearchCV(model, {"max_parity_gap": [0.1, 1.0]}, cv=2, error_score="raise")
    search.fit(rows.X, rows.y, sensitive_features=rows.sex)
    assert search.best_estimator_.estimator_ is pipeline
    with pytest.raises(InputError, match="already fitted"):
        model.set_params(estimator__logisticregression__C=2)


def test_estimator_gets_sensitive_column_but_correction_does_not(rows):
    class Scorecard:
        def predict_proba(self, table):
            pd.testing.assert_frame_equal(table, X)
            table["income"] *= 1.5
            return expit(np.outer(table["income"], [-1, 1]))

    X = rows.X.assign(sex=rows.sex)
    model = FairPostProcessor(Scorecard(), max_parity_gap=0.1, **QUICK)
    with pytest.warns(EvenhandWarning, match="decisions depend on the group"):
        model.fit(X, rows.y, sensitive_features=rows.sex)
    assert "sex" not in model.schema_.names
    assert model.score(X, rows.y) > 0.6
    assert X["income"].equals(rows.X["income"])


def test_saved_model_takes_estimator_or_scores(corrected, pipeline, rows, tmp_path):
    corrected.save(tmp_path)
    X = rows.X[:50]
    expected, scores = corrected.predict_proba(X), pipeline.predict_proba(X)
    assert {path.name for path in tmp_path.iterdir()} == {"evenhand.json", "weights.safetensors"}
    attached = evenhand.load(tmp_path, estimator=pickle.loads(pickle.dumps(pipeline)))
    assert np.array_equal(attached.predict_proba(X), expected)
    loaded = evenhand.load(tmp_path)
    assert loaded.get_params() == corrected.get_params(deep=False) | {"estimator": None}
    assert np.array_equal(loaded.predict_proba(X, scores=scores), expected)
    assert np.array_equal(loaded.predict_proba(X.assign(score=scores[:, 1])), expected)
    assert loaded.explain(X, scores=scores[:, 1]).columns.tolist() == [*X.columns, "score"]
    with pytest.raises(InputError, match="Give the estimator"):
        loaded.predict(X)
    with pytest.raises(InputError, match=r"shape \(50,\)"):
        loaded.predict(X, scores=scores[:3, 1])
    other = fit_pipeline(LogisticRegression(), rows.X[:500], rows.y[:500])
    with pytest.raises(InputError, match="not the model"):
        FairPostProcessor.load(tmp_path, other)
    assert FairPostProcessor.load(tmp_path, other, check_estimator=False).estimator_ is other


@pytest.mark.parametrize(
    "estimator",
    [RandomForestClassifier(3), lightgbm.LGBMClassifier(n_estimators=3, n_jobs=1, verbose=-1)],
)
def test_digest_survives_pickling_but_not_refitting(rows, estimator):
    first, second = (clone(estimator).fit(rows.X[NUMBERS][:n], rows.y[:n]) for n in (300, 400))
    digest = compute_estimator_digest(first)
    first.predict(rows.X[NUMBERS])
    assert compute_estimator_digest(pickle.loads(pickle.dumps(first))) == digest
    assert compute_estimator_digest(second) != digest


def test_attributions_sum_to_corrected_logit_and_ignore_batch(corrected, rows):
    attributions = corrected.explain(rows.X[:20])
    assert np.ptp(corrected.decision_function(rows.X[:20]) - attributions.sum(axis=1)) < 1e-9
    pd.testing.assert_frame_equal(corrected.explain(rows.X[7:8]), attributions[7:8])
    assert attributions.abs().mean().idxmax() == "income"


def test_explanation_verdict_sees_estimators_use_of_sensitive_column(rows):
    X = rows.X[NUMBERS].assign(sex=(rows.sex == "M").astype(int))
    estimator = LogisticRegression().fit(X, rows.y | X["sex"] * (X["visits"] == 0))
    model = FairPostProcessor(estimator, max_explanation_gap=1.0, cross_fit=False, **QUICK)
    model.set_params(test_size=0.15).fit(X, rows.y, sensitive_features=rows.sex)
    explanations = model.metrics_["model"]["explanations"]
    assert explanations["columns"] == X.columns.tolist()
    assert all(group["importances"][-1] > 0.1 for group in explanations["groups"])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"estimator": LogisticRegression()}, "must be fitted"),
        ({"estimator": None}, "fitted estimator"),
        ({"estimator": "model.pkl"}, "not str"),
        ({"estimator": SimpleNamespace(classes_=[0, 1], predict=len)}, "only decisions"),
        ({"estimator": SimpleNamespace(classes_=["a", "b"], predict_proba=len)}, "among them"),
        ({"estimator": SimpleNamespace(predict_proba=lambda X: X["income"])}, r"outside \[0, 1\]"),
        ({"cross_fit": 5}, "cross_fit must be"),
        ({"max_mean_gap": 1}, "max_mean_gap does not apply"),
    ],
)
def test_invalid_parameter_is_named(rows, pipeline, parameters, message):
    model = FairPostProcessor(**{"estimator": pipeline} | parameters)
    with pytest.raises(InputError, match=message):
        model.fit(rows.X, rows.y, sensitive_features=rows.sex)


def test_search_finds_alternative_to_model_that_relies_on_useless_proxy(tmp_path):
    rows = draw_rows(5000, 2)
    scores = expit(1.5 * rows.X["income"] + 0.8 * rows.X["proxy"])
    model = FairPostProcessor(selection_rate=0.5, min_impact_ratio=0.8, test_size=0.4)
    model.set_params(disentanglement={"max_steps": 30, "small_table": 0})
    with warnings.catch_warnings(action="ignore"):
        search = model.search_alternatives(
            rows.X, rows.y, sensitive_features=rows.sex, scores=scores, alternatives={"proxies": 1}
        )
    table = search.table
    assert {"corrected-1", "without-proxy-1"} <= set(search.found)
    assert "without-proxy-1" in repr(search) and not hasattr(model, "frontier_")
    assert table["selection_rate"].between(0.46, 0.54).all()
    assert table.loc["corrected", "impact_ratio"] > 0.74
    differences = table["auc"] - table.loc["existing", "auc"]
    assert table["auc_difference"][1:].tolist() == pytest.approx(differences[1:].tolist())
    json.dumps(search.metrics, allow_nan=False)
    for name, X in (
        ("without-proxy-1", rows.X.drop(columns="proxy")),
        ("corrected", rows.X.assign(score=scores)),
    ):
        search.models[name].save(tmp_path / name)
        assert evenhand.load(tmp_path / name).predict(X).mean() == pytest.approx(0.5, abs=0.03)
