"""`Reconstructor` for a user's model, and its recipes."""

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

import evenhand
from evenhand import InputError, Reconstructor
from evenhand.commands.scoring import reconstruct
from evenhand.core.metrics.attributions import compute_explanation_gap, compute_group_means

SCHEDULE = {"steps": 40, "classifier_steps": 30, "learning_rate": 0.03, "batch_size": 256}
RNG = np.random.default_rng(0)
GROUP = RNG.integers(2, size=1500)
Z = RNG.normal(size=(len(GROUP), 4)) * (0.5 + GROUP[:, None] * [1, 1, 1, 0])
X = pd.DataFrame((50 + 10 * Z).round().astype(int), columns=["a", "b", "c", "d"])
OUTCOME = Z @ [1.5, 1, 1, 1] + RNG.normal(size=len(GROUP)) / 2
Y = np.where(OUTCOME > 0, "yes", "no")
JOBS = pd.Series(np.array(["chef", "clerk", "pilot"])[np.digitize(Z[:, 2], [-0.6, 0.6])])


def fit(estimator=None, table=X, y=Y, **parameters):
    model = Reconstructor(estimator, **{"reconstruction": SCHEDULE} | parameters)
    return model.fit(table, y, sensitive_features=GROUP)


def measure_linear_gap(coefficients, table):
    """The Shapley values of a linear model are exact."""
    attributions = (np.asarray(table) - X.to_numpy().mean(0)) * np.ravel(coefficients)
    return compute_explanation_gap(compute_group_means(np.abs(attributions), GROUP, 2))


def make_module(kind):
    linear = LogisticRegression().fit(X, Y)
    layer = torch.nn.Linear(4, 2 if kind == "two logits" else 1).double()
    with torch.no_grad():
        layer.weight.zero_()[-1] = torch.as_tensor(linear.coef_[0])
        layer.bias.zero_()[-1] = linear.intercept_[0]
    link = torch.nn.Sigmoid() if kind == "probability" else torch.nn.Identity()
    return torch.nn.Sequential(torch.nn.Dropout(0.5), layer, link), linear


@pytest.mark.parametrize(
    ("estimator", "y"),
    [(LogisticRegression(), Y), (LinearSVC(), Y), (LinearRegression(), 1000 * OUTCOME)],
    ids=["probabilities", "margins", "regressor"],
)
def test_estimator_gap_shrinks_and_score_is_preserved(estimator, y):
    edited = fit(estimator.fit(X, y), y=y).transform(X)
    assert measure_linear_gap(estimator.coef_, edited) < 0.9 * measure_linear_gap(
        estimator.coef_, X
    )
    assert estimator.score(edited, y) > estimator.score(X, y) - 0.1


def test_edits_depend_on_estimator_not_on_labels():
    only_b = make_pipeline(make_column_transformer((StandardScaler(), ["b"])), LogisticRegression())
    changed = (fit(only_b.fit(X, Y)).transform(X) != X).mean()
    assert changed["b"] > 0.05
    assert changed.drop("b").max() < changed["b"] / 5


@pytest.mark.parametrize("kind", ["logit", "two logits", "probability"])
def test_module_gap_shrinks_and_module_is_unchanged(kind):
    module, linear = make_module(kind)
    edited = fit(module, X.to_numpy(), pos_label="no").transform(X.to_numpy())
    assert measure_linear_gap(linear.coef_, edited) < 0.8 * measure_linear_gap(linear.coef_, X)
    assert linear.score(pd.DataFrame(edited, columns=X.columns), Y) > linear.score(X, Y) - 0.1
    assert module.training
    assert all(weight.requires_grad and weight.grad is None for weight in module.parameters())


def test_multiclass_pipeline_survives_clone_and_is_not_saved(tmp_path):
    table, y = X.assign(c=JOBS), np.array(["low", "middle", "high"])[np.digitize(OUTCOME, [-1, 1])]
    encoder = make_column_transformer((OneHotEncoder(), ["c"]), remainder=StandardScaler())
    pipeline = make_pipeline(encoder, LogisticRegression()).fit(table, y)
    model = clone(Reconstructor(pipeline, reconstruction=SCHEDULE))
    edited = model.fit(table, y, sensitive_features=GROUP).transform(table)
    assert model.classifier_ is pipeline
    assert not edited.equals(table)
    assert np.mean(pipeline.predict(edited) == pipeline.predict(table)) > 0.9
    model.save(tmp_path)
    loaded = evenhand.load(tmp_path)
    assert loaded.estimator is None and loaded.classifier_ is None
    assert loaded.transform(table).equals(edited)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"estimator": LogisticRegression()}, "unfitted LogisticRegression"),
        ({"estimator": "model.pkl"}, "must be a torch.nn.Module"),
        ({"estimator": LogisticRegression().fit(X, Y == "yes"), "y": JOBS}, "classes of y"),
        ({"estimator": torch.nn.Linear(4, 3)}, "differentiable tensor of shape"),
        ({"estimator": torch.nn.Linear(5, 1)}, "failed on X"),
        ({"estimator": torch.nn.Linear(4, 1), "table": X.assign(c=JOBS)}, "column 'c'"),
        ({"recipe": "paper"}, "recipe"),
    ],
)
def test_invalid_argument_raises(parameters, message):
    with pytest.raises(InputError, match=message):
        fit(**parameters)


def test_published_recipe_is_continuous_and_obeys_rules(tmp_path):
    table = X.assign(c=JOBS.mask(X.index < 9), d=X.d.mask(X.index % 50 == 0))
    table["day"] = (pd.Timestamp("2020-01-01") + pd.to_timedelta(X.d * 9, "D")).dt.strftime("%F")
    model = fit(table=table, pos_label="yes", recipe="published", rules={"b": "increase"})
    output = model.transform(table)
    assert (output.a % 1 > 0).mean() > 0.9
    assert output.a.corr(table.a) > 0.75
    assert output.a.between(table.a.min(), table.a.max()).all()
    assert (output.b >= table.b).all()
    assert output.isna().equals(table.isna())
    assert model.classifier_.score(output, Y) > 0.7
    probabilities = model.transform_dense(table).filter(like="c=")[9:]
    assert np.allclose(probabilities.sum(axis=1), 1)
    assert (probabilities.idxmax(axis=1) == "c=" + output.c[9:]).all()
    assert model.transform(table[20:23]).equals(output[20:23])
    model.save(tmp_path)
    assert evenhand.load(tmp_path).transform(table).equals(output)


def test_published_recipe_reduces_gap_of_module_through_equal_loss():
    module, linear = make_module("logit")
    with_loss, without_loss = (
        fit(module, recipe="published", reconstruction=SCHEDULE | {"beta_4": beta_4}).transform(X)
        for beta_4 in (8, 0)
    )
    gaps = [measure_linear_gap(linear.coef_, table) for table in (with_loss, without_loss)]
    assert gaps[0] < 0.7 * gaps[1]


def test_baseline_recipe_ignores_rules_from_python_and_command(tmp_path):
    parameters = {"pos_label": "yes", "rules": {"a": "fixed"}}
    baseline = fit(recipe="baseline", **parameters).transform(X)
    assert not baseline.a.equals(X.a)
    fit(**parameters).save(tmp_path / "model")
    X.to_csv(tmp_path / "rows.csv", index=False)
    arguments = [f"{tmp_path}/model", f"{tmp_path}/rows.csv", "--out", f"{tmp_path}/out.csv"]
    CliRunner().invoke(reconstruct, arguments)
    assert pd.read_csv(tmp_path / "out.csv").a.equals(X.a)
    CliRunner().invoke(reconstruct, [*arguments, "--recipe", "baseline"])
    assert pd.read_csv(tmp_path / "out.csv").equals(baseline)
    error = CliRunner().invoke(reconstruct, [*arguments, "--recipe", "published"]).exception
    assert "--reconstruction-recipe published" in str(error)
