"""The reasons for an adverse decision: their ranking, groups, codes and details."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.naive_bayes import GaussianNB

import evenhand
from evenhand.core.columns.arrays import Categories, Features
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.persistence.directory import load_model
from evenhand.core.preprocessing.encoder import fit_encoder
from evenhand.core.scoring.reasons import ReasonLister
from evenhand.core.training.reason_basis import find_related_columns

pytestmark = pytest.mark.filterwarnings("ignore::evenhand.EvenhandWarning")


@pytest.fixture
def directory(train_model):
    return train_model("binary", False)


@pytest.fixture
def rows(make_table):
    return make_table(80, seed=1)


@pytest.fixture
def rank(directory):
    """Return a function from one row's attributions by column to its reasons."""

    def rank_row(attributions, reference=None, is_declined=True, **overrides):
        lister = ReasonLister.from_saved_model(load_model(directory), 4, overrides)
        values, means = (
            np.array([(by_name or {}).get(name, 0.0) for name in lister.column_names])
            for by_name in (attributions, reference)
        )
        lister = replace(lister, reference_attributions=means)
        (indices,), (contributions,) = lister.rank_reasons(values[None], np.array([is_declined]))
        names = list(lister.factors)
        return [(names[i], c) for i, c in zip(indices, contributions, strict=True) if i >= 0]

    return rank_row


def test_rank_reasons_lists_only_negative_attributions_in_order(rank):
    attributions = {"age": -0.1, "job": 0.5, "hours": -2.0, "debts": -1e-7}
    assert rank(attributions, min_ratio=0) == [("hours", -2.0), ("age", -0.1)]
    assert rank(attributions) == [("hours", -2.0)]


def test_rank_reasons_omits_above_average_column_unless_strongest_of_decline(rank):
    attributions = {"hours": 0.1, "age": 0.1, "debts": -1.0}
    reference = {"hours": 2.1, "age": 1.5}
    assert rank(attributions, reference) == [("hours", -2.0), ("debts", -1.0)]
    assert rank(attributions, reference, is_declined=False) == [("debts", -1.0)]


def test_related_columns_are_one_reason_named_after_adverse_member(rank):
    assert rank({"income": -1.0, "savings": -2.0}) == [("income", -3.0)]
    assert rank({"income": 0.5, "savings": -2.0}) == [("savings", -1.5)]
    assert len(rank({"income": -1.0, "savings": -2.0}, group_related=False)) == 2
    assert len(rank({"income": -1.0, "savings": -2.0}, groups={"Pay": "income"})) == 2


def test_columns_with_equal_code_are_one_reason(rank):
    assert rank({"job": -1.0, "hours": -1.0}, codes={"job": 7, "HOURS": 7}) == [("job", -2.0)]


@pytest.mark.parametrize("seed", range(3))
def test_find_related_columns_of_every_type(seed):
    rng = np.random.default_rng(seed)
    x, level = rng.normal(size=400), rng.integers(6, size=400)
    names = list("uvwxyz")
    features = Features(
        {
            "x": x,
            "level": Categories(level, names),
            "falling": np.exp(-x + rng.normal(0, 0.3, 400)),
            "level_number": (level * 7 % 6).astype(float),
            "coarse_level": Categories(level // 2, names),
            "noise": rng.normal(size=400),
            "noise_level": Categories(rng.integers(6, size=400), names),
            "constant": np.ones(400),
        }
    )
    encoder = fit_encoder(features, None, EncodingParameters())
    assert find_related_columns(encoder, encoder.encode(features)) == [
        ["x", "falling"],
        ["level", "level_number", "coarse_level"],
    ]


def test_replacing_first_reason_raises_probability_most(directory, rows):
    model = evenhand.load(directory)
    declined = rows[model.predict(rows) == "defaulted"].dropna()
    best_values = {"hours": {"hours": 48}, "debts": {"debts": 0}}
    best_values["income"] = {"income": 50_000, "savings": 18_000}
    gains = pd.DataFrame(
        {name: model.decision_function(declined.assign(**v)) for name, v in best_values.items()}
    )
    reasons = model.list_reasons(declined)["reason_1"].replace("savings", "income")
    assert reasons.notna().all() and (reasons.to_numpy() == gains.idxmax(axis=1)).mean() > 0.7


def test_config_gives_same_columns_as_python(directory, rows, run_predict, tmp_path):
    block = {"groups": {"Work": ["job", "hours"]}, "codes": {"Work": "R1", "debts": "007"}}
    (tmp_path / "config.yml").write_text(yaml.safe_dump({"reasons": block, "seed": 1}))
    options = ["--reasons", 2, "--reason-details", "--config", tmp_path / "config.yml"]
    output = run_predict(directory, rows, *options)
    expected = evenhand.load(directory).list_reasons(rows, 2, details=True, **block)
    pd.testing.assert_frame_equal(output.iloc[:, 2:], expected)
    assert "no code for 'age'" in output.attrs["err"]

    for name, code, values in (
        ("Work", "R1", "job=" + rows["job"] + "; hours=" + rows["hours"].astype(str)),
        ("debts", "007", rows["debts"].astype(str)),
    ):
        selected = output[output["reason_1"] == name]
        assert set(selected["reason_1_code"]) == {code}
        assert selected["reason_1_value"].tolist() == values[selected.index].tolist()
    assert not (output["reason_1_contribution"] > output["reason_2_contribution"]).any()


def test_run_parameters_are_defaults_of_reasons(directory):
    stored = {"run": {"reasons": {"details": True, "min_ratio": 0.5}}}
    saved_model = replace(load_model(directory), estimator=stored)
    lister = ReasonLister.from_saved_model(saved_model, 4, {"min_ratio": 0.1})
    assert lister.details and lister.min_ratio == 0.1


def test_correction_lists_score_that_columns_do_not_explain(train_model, rows, run_predict):
    rows.loc[0, "old_score"], rows.loc[1, "old_score"] = 1e-6, np.nan
    output = run_predict(train_model("binary", True), rows, "--reasons", 2, "--reason-details")
    assert output.loc[0, ["reason_1", "reason_1_value"]].tolist() == ["old_score", "1e-06"]
    assert output.loc[1].isna().all()


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ({"groups": {"A": ["incme"]}}, "Did you mean 'income'"),
        ({"groups": {"A": ["age"], "B": ["age"]}}, "in both 'A' and 'B'"),
        ({"groups": {"age": ["job"]}}, "group named 'age'"),
        ({"groups": {"A": ["age"]}, "codes": {"age": 1}}, "reasons.codes names 'age'"),
        ({"code": {}}, "reasons.code: there is no such parameter"),
        (None, "has no `reasons:` block"),
    ],
)
def test_invalid_config_is_rejected(directory, rows, run_predict, tmp_path, block, message):
    (tmp_path / "config.yml").write_text(yaml.safe_dump({"reasons": block}))
    options = ["--reasons", 2, "--config", tmp_path / "config.yml"]
    assert message in run_predict(directory, rows, *options)


def test_post_processor_lists_same_reasons_after_saving(make_table, run_predict, tmp_path):
    table = make_table(600, seed=0)
    X, y = table[["age", "hours", "debts"]], table["outcome"] == "repaid"
    existing = GaussianNB().fit(X, y)
    model = evenhand.FairPostProcessor(existing, test_size=0, disentanglement={"max_steps": 5})
    model.fit(X, y, sensitive_features=table["sex"]).save(tmp_path / "model")
    scored = X.head(20).assign(score=existing.predict_proba(X.head(20))[:, 1])
    output = run_predict(tmp_path / "model", scored, "--reasons", 2)
    pd.testing.assert_frame_equal(output.iloc[:, 2:], model.list_reasons(X.head(20), 2))
    loaded = evenhand.load(tmp_path / "model")
    reasons = loaded.list_reasons(X.head(20), 2, scores=scored["score"], details=False)
    pd.testing.assert_frame_equal(output.iloc[:, 2:], reasons)
