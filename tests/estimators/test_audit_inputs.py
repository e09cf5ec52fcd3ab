"""What `evenhand.audit` passes to the model, and what it accepts from it."""

from copy import deepcopy

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import evenhand
from evenhand.estimators.arguments import read_frame

RNG = np.random.default_rng(0)
SEX = np.tile(["F", "M"], 100)
X = pd.DataFrame({"a": RNG.normal(size=200) + (SEX == "M"), "b": RNG.integers(3, size=200)}).astype(
    {"a": "float32", "b": "int16"}
)
VALUES = X.to_numpy()
Y = (X["a"] + RNG.normal(size=200) > 0.5).astype(int).to_numpy()
CONTAINERS = {
    "pandas": lambda: X.copy(),
    "multiindex": lambda: X.set_index([SEX, np.arange(200)[::-1]]),
    "polars": lambda: pl.from_pandas(X),
    "pyarrow": lambda: pa.Table.from_pandas(X),
    "array": lambda: VALUES.copy(),
    "list": lambda: VALUES.tolist(),
    "dict": lambda: {"a": X["a"].to_numpy(copy=True), "b": X["b"].tolist()},
    "csr_matrix": lambda: sparse.csr_matrix(VALUES),
    "coo_array": lambda: sparse.coo_array(VALUES),
}


class FunctionClassifier:
    def __init__(self, compute_logits):
        self.compute_logits = compute_logits

    def predict_proba(self, table):
        return expit(np.asarray(self.compute_logits(table), float)[:, None] * [-1, 1])

    def predict(self, table):
        probabilities = self.predict_proba(table)[:, 1]
        return np.where(np.isnan(probabilities), np.nan, probabilities > 0.5)


class ClassZeroClassifier(LogisticRegression):
    pos_label_ = 0


def sum_columns(table):
    return read_frame(table).to_numpy(float).sum(1) - 1.5


def describe_types(table):
    if isinstance(table, dict):
        return {name: describe_types(column) for name, column in table.items()}
    if isinstance(table, pd.DataFrame):
        return table.dtypes.to_dict(), table.index.nlevels
    return type(table), getattr(table, "schema", None), getattr(table, "dtype", None)


def run_audit(compute_logits, table, **arguments):
    model = FunctionClassifier(compute_logits)
    return evenhand.audit(model, table, **{"sensitive_features": SEX} | arguments)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("background", ["default", "same container", "float64 frame"])
def test_audit_passes_container_and_dtypes_to_every_call(container, background):
    table = CONTAINERS[container]()

    def compute_logits(given):
        received.append(describe_types(given))
        return sum_columns(given)

    received = []
    backgrounds = {"same container": table, "float64 frame": X.astype(float)}
    result = run_audit(compute_logits, table, background=backgrounds.get(background))
    assert all(types == describe_types(table) for types in received)
    expected = (X - X.mean()).abs().groupby(SEX).mean()
    np.testing.assert_allclose(result.importances, expected, atol=1e-4)


@pytest.mark.parametrize("container", ["pandas", "polars", "array", "list", "dict", "csr_matrix"])
def test_audit_is_unaffected_by_model_that_modifies_its_input(container):
    def compute_and_overwrite(table):
        logits = sum_columns(table)
        if sparse.issparse(table):
            table.data[:] = 9
        elif isinstance(table, pl.DataFrame):
            table.drop_in_place("a")
        elif isinstance(table, pd.DataFrame):
            table["a"].array[:] = 9
            table.pop("b")
        else:
            for values in table.values() if isinstance(table, dict) else table:
                values[0] = 9
        return logits

    table = CONTAINERS[container]()
    expected = run_audit(sum_columns, deepcopy(table))
    assert run_audit(compute_and_overwrite, table).metrics == expected.metrics
    np.testing.assert_array_equal(read_frame(table), VALUES)


def test_audit_copies_list_values():
    table = X.assign(tags=[[value] for value in X["b"]])
    run_audit(lambda rows: [tags.pop() - 0.5 for tags in rows["tags"]], table)
    assert table["tags"].tolist() == [[value] for value in X["b"]]


@pytest.mark.parametrize(
    "compute_logits",
    [
        lambda rows: rows["a"] * (rows.index % 2),
        lambda rows: rows.join(rows[["a"]].add_prefix("own_"))["own_a"] * (rows.index % 2),
    ],
    ids=["reads index", "joins on index"],
)
def test_coalition_rows_keep_foreground_index(compute_logits):
    importances = run_audit(compute_logits, X, background=X[:1] * 0).importances
    np.testing.assert_allclose(importances["a"], [0, X["a"][1::2].abs().mean()], atol=1e-5)


def test_sparse_coalition_rows_keep_stored_zeros():
    table = sparse.csr_array(np.column_stack([VALUES[:, 0], SEX == "M"]))
    table.data[table.indices == 1] = 0
    result = run_audit(lambda rows: np.diff(rows.indptr) - 1.5, table)
    np.testing.assert_allclose(result.importances, [[0, 0.5], [0, 0.5]], atol=1e-4)


def test_sparse_matrix_is_explained_like_its_dense_form():
    model = DecisionTreeClassifier(min_samples_leaf=30, random_state=0).fit(VALUES, Y)
    actual, expected = (
        evenhand.audit(model, table, sensitive_features=SEX).gaps
        for table in (sparse.csc_array(VALUES), VALUES)
    )
    pd.testing.assert_frame_equal(actual, expected)


def test_wide_sparse_matrix_skips_explanations_and_stays_sparse(monkeypatch):
    to_array = sparse.csr_array.toarray
    monkeypatch.setattr(
        sparse.csr_array, "toarray", lambda m: to_array(m) if m.shape[1] <= 500 else pytest.fail()
    )
    table = sparse.hstack([sparse.csr_array((200, 100_000)), VALUES], "csr")
    with pytest.warns(evenhand.EvenhandWarning, match="sparse matrix of 100,002 columns"):
        result = run_audit(lambda rows: rows.sum(1) - 1.5, table)
    assert "100,002 columns" in result.metrics["study"]["explanations_skipped"]
    assert result.proxies.index[0] == "x100000"
    with pytest.raises(evenhand.InputError, match="max_explanation_gap cannot be checked"):
        run_audit(sum_columns, table, max_explanation_gap=0.1)


@pytest.mark.parametrize(
    ("method", "output", "message"),
    [
        ("predict", np.linspace(0, 1, 200), "outside the classes .* 198 row.*position 1"),
        ("predict", ["1"] * 200, "outside the classes"),
        ("predict", np.ones((100, 2)), r"expected shape \(200,\), got \(100, 2\)"),
        ("predict", np.ones(199), "one class for each row"),
        ("predict", [None] * 200, "no prediction for any"),
        ("predict_proba", np.full((200, 2), 3.0), r"outside \[0, 1\]"),
        ("predict_proba", np.full((200, 2), np.nan), "NaN for 200 row"),
        ("predict_proba", np.full(200, 0.5), r"expected shape \(200, 2\)"),
    ],
)
def test_audit_rejects_invalid_model_output(method, output, message):
    model = LogisticRegression().fit(X, Y)
    setattr(model, method, lambda _: output)
    with pytest.raises(evenhand.InputError, match=message):
        evenhand.audit(model, X, sensitive_features=SEX, explain=False)


def test_audit_counts_and_omits_rows_without_prediction():
    table = X.assign(a=X["a"].mask(X.index < 30))
    actual = run_audit(sum_columns, table, y=Y).metrics
    expected = run_audit(sum_columns, X[30:], y=Y[30:], sensitive_features=SEX[30:]).metrics
    assert actual["model"] == expected["model"]
    assert (actual["study"]["rows_read"], actual["study"]["rows_undecided"]) == (200, 30)


def test_audit_explains_model_with_unscored_coalition_rows():
    table = X.assign(a=X["a"].mask(X.index < 20), b=X["b"].mask(X.index >= 180))
    with pytest.warns(evenhand.EvenhandWarning, match="no probability for 0.[0-9]+% of the rows"):
        result = run_audit(lambda rows: rows.sum(axis=1, min_count=1) - 1.5, table)
    filled = table.fillna(0)
    expected = (filled - filled.mean()).abs().groupby(SEX).mean()
    np.testing.assert_allclose(result.importances, expected, atol=0.03)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: make_pipeline(StandardScaler(), make_pipeline(model)),
        lambda model: GridSearchCV(make_pipeline(model), {}, cv=2),
        lambda model: FixedThresholdClassifier(model),
        lambda model: CalibratedClassifierCV(model, cv=2),
        lambda model: FrozenEstimator(make_pipeline(model).fit(X, Y)),
        lambda model: VotingClassifier([("model", model)], voting="soft"),
    ],
    ids=["pipeline", "search", "threshold", "calibrated", "frozen", "voting"],
)
def test_audit_finds_pos_label_inside_wrapper(wrap):
    model = wrap(ClassZeroClassifier()).fit(X, Y)
    result = evenhand.audit(model, X, sensitive_features=SEX, explain=False)
    assert result.groups.loc["F", "selection_rate"] == np.mean(model.predict(X[::2]) == 0)


def test_audit_rejects_wrapped_estimators_with_different_pos_labels():
    members = [("first", ClassZeroClassifier()), ("second", ClassZeroClassifier())]
    model = VotingClassifier(members, voting="soft").fit(X, Y)
    model.estimators_[1].pos_label_ = 1
    with pytest.raises(evenhand.InputError, match="do not agree"):
        evenhand.audit(model, X, sensitive_features=SEX)


@pytest.mark.parametrize("is_detected", [False, True])
def test_explanation_interval_is_unchanged_by_repeated_rows_per_person(is_detected):
    table = X.assign(customer_id=np.arange(200) + 5000)
    repeated = table.loc[table.index.repeat(8)]
    expected, actual = (
        run_audit(lambda rows: rows["a"] + rows["b"] - 1.5, rows, **arguments).metrics
        for rows, arguments in [
            (table, {}),
            (
                repeated,
                {
                    "sensitive_features": SEX.repeat(8),
                    "entity_ids": None if is_detected else repeated["customer_id"],
                },
            ),
        ]
    )
    assert (actual["study"]["id_column"], actual["study"]["people"]) == ("customer_id", 200)
    assert actual["model"]["explanation_gap"] == pytest.approx(
        expected["model"]["explanation_gap"], abs=0.02
    )


def test_audit_withholds_group_value_of_one_person():
    groups = np.where(np.arange(200) < 6, "typed by one person", SEX)
    result = run_audit(
        sum_columns, X, sensitive_features=groups, entity_ids=np.arange(200).clip(min=5)
    )
    assert result.groups.index.tolist() == ["F", "M"]
    assert "typed by" not in str(result.metrics)


@pytest.mark.parametrize(
    ("entity_ids", "message"),
    [(np.arange(199), "entity_ids must have as many rows"), (X["b"][::-1], "X and entity_ids")],
)
def test_audit_rejects_unmatched_entity_ids(entity_ids, message):
    with pytest.raises(evenhand.InputError, match=message):
        run_audit(sum_columns, X, entity_ids=entity_ids)
