"""The columns of an existing model's output."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

from evenhand.core.data.roles import Roles
from evenhand.core.data.scores import order_score_columns, read_scores
from evenhand.core.exceptions import InputError
from evenhand.core.parameters.data import DataParameters, SplitParameters
from evenhand.core.stages.dataset import prepare_dataset


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    skill = rng.normal(size=400)
    score = expit(2 * skill).round(4)
    labels = (rng.random(400) < score).astype(int)
    return pd.DataFrame({"skill": skill, "sex": ["F", "M"] * 200, "p": score, "y": labels})


def build_dataset(table, test_table=None, **settings):
    roles = {"label": "y", "sensitive": "sex", "score": "P"}
    data = DataParameters.from_mapping(roles | (settings or {"favourable": 1}))
    return prepare_dataset(Roles.from_table(table, test_table, data), SplitParameters(), 0)


def test_score_aligned_and_never_a_feature(table):
    table.loc[[3, 350], ["y", "p"]] = np.nan
    dataset = build_dataset(table[:300], table[300:])
    np.testing.assert_array_equal(dataset.scores, table["p"].dropna())
    assert (dataset.metadata.schema_.names, dataset.metadata.score_columns) == (["skill"], ["p"])


def test_probability_read_alone_as_in_batch():
    texts = ["12.5%", "0,25", "1.000", "12.500 %", "0.5%", "", "n/a", None]
    expected = [0.125, 0.25, 1, 0.125, 0.005, np.nan, np.nan, np.nan]
    np.testing.assert_allclose(read_scores(pd.DataFrame({"p": texts}), ["p"], "binary"), expected)
    alone = [read_scores(pd.DataFrame({"p": [text]}), ["p"], "binary")[0] for text in texts]
    np.testing.assert_allclose(alone, expected)


@pytest.mark.parametrize(
    ("change_score", "message"),
    [
        (lambda p: 100 * p, "outside 0 to 1"),
        (lambda p: p.mask(p.index == 5), "blank in 1 labelled"),
        (lambda p: p.astype(str).mask(p.index == 5, "pending"), "not a number in 1"),
        (lambda p: 1 - p, "reversed"),
        (lambda p: p > 0.5, "only 0 and 1"),
        (lambda p: 0 * p + 0.5, "same value"),
    ],
)
def test_invalid_probability_rejected(table, change_score, message):
    with pytest.raises(InputError, match=f"data.score.*{message}"):
        build_dataset(table.assign(p=change_score(table["p"])))


@pytest.mark.parametrize(
    "settings", [{"score": "y"}, {"keep": "p"}, {"weight": "p"}, {"score": ["p", "skill"]}]
)
def test_score_with_second_role_rejected(table, settings):
    with pytest.raises(InputError, match=r"score`? names|score: .* one column"):
        build_dataset(table, favourable=1, **settings)


def test_predicted_number_in_other_unit_rejected(table):
    table["y"] = 50_000 + 5000 * (table["skill"] + table["y"])
    table["p"] = 52_000 + 6000 * table["skill"]
    np.testing.assert_array_equal(build_dataset(table, task="regression").scores, table["p"])
    with pytest.raises(InputError, match="label's unit"):
        build_dataset(table.assign(p=np.log(table["p"])), task="regression")


def test_class_probabilities_ordered_by_name_or_checked(table):
    table["y"] = np.digitize(table["skill"] + table["y"], [0, 1.5])
    probabilities = softmax(table[["skill"]].to_numpy() * [-2, 0, 2], axis=1)
    table[["p_0", "p_1", "p_2"]] = table[["a", "b", "c"]] = probabilities
    for names in (["p_2", "p_0", "p_1"], ["a", "b", "c"]):
        dataset = build_dataset(table, task="multiclass", score=names)
        np.testing.assert_allclose(dataset.scores, probabilities)
    for names, message in (("cba", "does not match"), ("ab", "has 3 classes"), ("abp", "sum to 1")):
        with pytest.raises(InputError, match=message):
            build_dataset(table, task="multiclass", score=list(names))


def test_score_columns_ordered_by_longest_class_name():
    names = ["P_very_high", "P_low", "P_high"]
    assert order_score_columns(names, ["high", "low", "very high"]) == names[::-1]
