"""Multiclass and regression labels, from a raw table to a `Dataset`."""

import numpy as np
import pandas as pd
import pytest

from evenhand.core.data.dataset import Dataset, Split
from evenhand.core.data.roles import Roles
from evenhand.core.data.splitting import assign_folds
from evenhand.core.exceptions import EvenhandWarning, InputError
from evenhand.core.parameters.data import DataParameters, SplitParameters
from evenhand.core.preprocessing.binning import find_bin_edges
from evenhand.core.stages.dataset import prepare_dataset

ROW_COUNT = 600


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    skill = rng.normal(size=ROW_COUNT)
    pay = np.round(50_000 * np.exp(0.3 * skill + 0.3 * rng.normal(size=ROW_COUNT)))
    return pd.DataFrame({"skill": skill, "sex": rng.choice(["F", "M"], ROW_COUNT), "y": pay})


@pytest.fixture
def grades(table):
    return table.assign(y=pd.qcut(table["y"], 3, ["low", "high", "very high"]).astype(str))


def build_dataset(table, task, test_table=None, **settings):
    data = DataParameters.from_mapping({"label": "y", "sensitive": "sex", "task": task} | settings)
    return prepare_dataset(Roles.from_table(table, test_table, data), SplitParameters(), 0)


def decode_labels(dataset):
    return [dataset.metadata.classes[index] for index in dataset.labels]


def get_action(dataset, name):
    return next(note.action for note in dataset.metadata.schema_.notes if note.column == name)


def test_classes_with_other_spellings_and_missing_labels(grades):
    messy = grades["y"].mask(grades.index % 7 == 0, " " + grades["y"].str.upper())
    messy[:2] = [None, "n/a"]
    dataset = build_dataset(grades.assign(y=messy), "multiclass")
    assert decode_labels(dataset) == grades["y"][2:].tolist()
    assert (dataset.labels.dtype, dataset.metadata.rows_unlabelled) == (np.int8, 2)


def test_numeric_classes_sorted_as_numbers(table):
    dataset = build_dataset(table.assign(y=["10", "9", "2.0"] * 200), "multiclass")
    assert dataset.metadata.classes == [2, 9, 10]
    assert decode_labels(dataset)[:3] == [10, 9, 2]


def test_cut_label_classes_in_bin_order(table):
    dataset = build_dataset(table, "multiclass", cut={"y": [1, 40_000, 60_000]})
    assert dataset.metadata.classes == ["1 to <40000", "40000 to <60000", ">=60000"]
    np.testing.assert_array_equal(dataset.labels, np.digitize(table["y"], [40_000, 60_000]))


@pytest.mark.parametrize("row_count", [1, 6])
def test_class_of_one_person_withheld(grades, row_count):
    grades["person"] = np.maximum(grades.index, row_count - 1)
    grades.loc[: row_count - 1, "y"] = "see Jane Roe"
    with pytest.warns(EvenhandWarning, match=f"their {row_count} row") as caught:
        dataset = build_dataset(grades, "multiclass", id="person")
    assert "Roe" not in dataset.metadata.model_dump_json() + str(caught[0].message)
    assert decode_labels(dataset) == grades["y"][row_count:].tolist()
    assert dataset.sensitive["sex"].tolist() == grades["sex"][row_count:].tolist()


def test_rare_class_code_kept(table):
    with pytest.warns(EvenhandWarning, match="in class '7'"):
        dataset = build_dataset(table.assign(y=[7, *[0, 1] * 299, 0]), "multiclass")
    assert dataset.metadata.classes == [0, 1, 7]


def test_test_table_with_fewer_or_other_classes(grades):
    train, test = grades[:400], grades[400:].query("y != 'high'")
    dataset = build_dataset(train, "multiclass", test)
    assert decode_labels(dataset.select_splits(Split.TEST)) == test["y"].tolist()
    with pytest.raises(InputError, match=r"In the test table: .* has class 'top'"):
        build_dataset(train, "multiclass", test.replace("very high", "top"))


@pytest.mark.parametrize(
    "format_label", ["${:,.0f}".format, lambda pay: f"{pay:,.1f}".translate({44: 46, 46: 44})]
)
def test_numeric_label_written_as_text(table, format_label):
    dataset = build_dataset(table.assign(y=table["y"].map(format_label)), "regression")
    np.testing.assert_array_equal(dataset.labels, table["y"])


def test_negative_label_kept_and_missing_label_dropped(table):
    table.loc[:1, "y"] = [np.nan, -1]
    dataset = Dataset.from_bundle(build_dataset(table, "regression").to_bundle())
    np.testing.assert_array_equal(dataset.labels, table["y"][1:])


@pytest.mark.parametrize(
    ("task", "labels", "settings", "message"),
    [
        ("multiclass", np.linspace(0, 1, ROW_COUNT), {}, "continuous.*data.task=regression"),
        ("multiclass", [f"c{i}" for i in range(60)] * 10, {}, "too many classes"),
        ("multiclass", "a", {}, "only one class"),
        ("multiclass", None, {}, "no usable value"),
        ("multiclass", [0, 1, 2] * 200, {"favourable": 1}, "favourable does not apply"),
        ("regression", ["a", "b", "c"] * 200, {}, "holds text.*data.task=multiclass"),
        ("regression", 3.5, {}, "constant"),
        ("regression", [np.inf, *range(ROW_COUNT - 1)], {}, "infinite"),
        ("regression", pd.date_range("2020", periods=ROW_COUNT), {}, "real numbers"),
        ("regression", range(ROW_COUNT), {"cut": {"y": [5]}}, "data.task=multiclass"),
        ("binary", [0, 1, 2] * 200, {}, "favourable: .*data.task"),
    ],
)
def test_label_unfit_for_task_rejected(table, task, labels, settings, message):
    with pytest.raises(InputError, match=message):
        build_dataset(table.assign(y=labels), task, **settings)


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_splits_and_folds_balanced_by_stratum(table, task):
    labels = pd.qcut(table["y"], 7, False) if task == "multiclass" else table["y"]
    dataset = build_dataset(table.assign(y=labels), task)
    cells = [dataset.groups, dataset.strata]
    test_counts = pd.Series(dataset.splits == Split.TEST).groupby(cells).agg(["sum", "size"])
    assert (test_counts["sum"] - 0.2 * test_counts["size"]).abs().max() <= 1
    folds = assign_folds(dataset.strata, dataset.groups, 5, 0)
    assert np.ptp(pd.crosstab(cells, folds), axis=1).max() <= 1


def test_functions_of_numeric_label_left_out(table):
    noise = np.random.default_rng(1).normal(0, 300, ROW_COUNT)
    table = table.assign(
        log_pay=np.log(table["y"]).round(2),
        band=pd.qcut(table["y"], 3, list("cab")).astype(str),
        last_pay=table["y"] + noise,
    )
    dataset = build_dataset(table, "regression")
    actions = [get_action(dataset, name) for name in ("log_pay", "band", "last_pay", "skill")]
    assert actions == ["left out", "left out", "flagged", "used"]


def test_cause_of_label_clusters_kept(table):
    is_manager = table["skill"] > 0
    table = table.assign(manager=is_manager, y=table["y"] + 500_000 * is_manager)
    assert get_action(build_dataset(table, "regression"), "manager") == "flagged"


def test_recoded_class_left_out(grades):
    dataset = build_dataset(grades.assign(points=grades["y"].str.len()), "multiclass")
    assert get_action(dataset, "points") == "left out"


def test_rank_that_predicts_middle_class_kept(table):
    rank = table["skill"].rank().astype(int)
    labels = np.where(rank.between(400, 600), 1, 2 * (table.index % 2))
    dataset = build_dataset(table.assign(standing=rank, y=labels), "multiclass")
    assert "standing" in dataset.metadata.schema_.names


@pytest.mark.parametrize("class_count", [None, 3, 12])
def test_bin_edges_found_at_step_and_not_in_noise(class_count):
    rng, values = np.random.default_rng(0), np.linspace(0, 1, 3000)
    noise = (
        rng.integers(class_count, size=(20, 3000)) if class_count else rng.normal(size=(20, 3000))
    )
    assert sum(len(find_bin_edges(values, labels, 16, 20)) > 0 for labels in noise) <= 4
    edges = find_bin_edges(values, np.where(values > 0.7, 2, noise[0]), 16, 20)
    assert np.abs(edges - 0.7).min() < 0.01
