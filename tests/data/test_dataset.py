import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand.core.data.assembly import build_dataset
from evenhand.core.data.dataset import Dataset, Split
from evenhand.core.data.roles import Roles
from evenhand.core.data.splitting import (
    assign_folds,
    assign_row_splits,
    assign_splits,
    check_group_coverage,
)
from evenhand.core.exceptions import EvenhandWarning, InputError
from evenhand.core.parameters.data import DataParameters, SplitParameters
from evenhand.core.utils.bundle import Bundle


def get_notes(dataset):
    return {n.column: f"{n.action}: {n.reason}" for n in dataset.metadata.schema_.notes}


def test_notes_cover_all_columns_in_order(applicants, make_dataset):
    dataset = make_dataset(applicants, drop="CITY")
    assert list(dataset.features.columns) == ["age", "salary", "joined"]
    actions = [note.action for note in dataset.metadata.schema_.notes]
    assert actions == ["used", "used", "left out", "used", "sensitive", "label"]


def test_cut_column_is_feature_only_with_include_sensitive(applicants, make_dataset):
    by_age = {"sensitive": "age", "cut": {"age": 40}}
    assert "age" not in make_dataset(applicants, **by_age).features.columns
    included = make_dataset(applicants, **by_age, include_sensitive=True)
    np.testing.assert_array_equal(included.features.columns["age"], applicants.age)
    np.testing.assert_array_equal(included.groups, applicants.age >= 40)


def test_recodings_of_label_or_group_are_left_out(applicants, make_dataset):
    table = applicants.assign(
        outcome=applicants.hired.map({"yes": 1, "no": 2}),
        gender=applicants.sex.str[0].mask(applicants.index < 5),
        born=2024 - applicants.age,
        senior=applicants.age >= 40,
    )
    actual = get_notes(make_dataset(table, sensitive=["sex", "age"], cut={"age": 40}))
    assert actual["outcome"] == "left out: restates the label"
    assert actual["gender"] == "left out: restates the sensitive column 'sex'"
    assert actual["born"] == actual["senior"] == "left out: restates the sensitive column 'age'"
    kept = make_dataset(table, types={"outcome": "number"})
    assert get_notes(kept)["outcome"] == "flagged: restates the label"
    assert "outcome" in kept.features.columns


def test_copies_of_multivalued_label_and_merged_column_are_left_out(applicants, make_dataset):
    hired = applicants.hired.mask(applicants.index % 4 == 0, "later")
    table = applicants.assign(hired=hired, stage=hired.str[0], town=applicants.city.str[:2])
    actual = get_notes(
        make_dataset(table, sensitive="city", merge={"city": {"rest": ["NA", "None"]}})
    )
    assert actual["stage"] == "left out: restates the label"
    assert actual["town"] == "left out: restates the sensitive column 'city'"


def test_near_recodings_are_flagged_and_kept(applicants, make_dataset):
    hired = applicants.hired == "yes"
    table = applicants.assign(
        letter=hired ^ (applicants.index % 30 == 0),
        score=hired + applicants.salary / 100_000,
        title=np.where(applicants.sex == "Male", "Mr", np.where(applicants.age > 40, "Mrs", "Ms")),
        team=(applicants.sex == "Male") ^ (applicants.index % 10 == 0),
    )
    dataset = make_dataset(table)
    flagged = {
        name for name, note in get_notes(dataset).items() if note.startswith("flagged: comes")
    }
    assert flagged == {"letter", "score", "team"} <= set(dataset.features.columns)
    assert get_notes(dataset)["title"] == "left out: restates the sensitive column 'sex'"


def test_metadata_counts_unlabelled_rows_and_groups(applicants, make_dataset):
    applicants.loc[:4, "hired"] = ""
    applicants.loc[5:7, "sex"] = "?"
    applicants.loc[8:11, "sex"] = "Another"
    dataset = make_dataset(applicants)
    metadata = dataset.metadata
    assert (len(dataset), metadata.rows_read, metadata.rows_unlabelled) == (115, 120, 5)
    assert metadata.rows_unknown_group == dataset.sensitive.sex.isna().sum() == 3
    assert [(g.name, g.constrained) for g in metadata.groups] == [
        ("Another", False),
        ("Female", True),
        ("Male", True),
    ]
    assert metadata.groups[0].count == 4
    expected = applicants.sex[5:].map({"Female": 0, "Male": 1}).fillna(-1)
    np.testing.assert_array_equal(dataset.constrained_groups, expected)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"label": "hird"}, "no column 'hird'. Did you mean 'hired'"),
        ({}, {"drop": "cty"}, "no column 'cty'. Did you mean 'city'"),
        ({}, {"favourable": "2"}, "'2' never occurs in column 'hired'"),
        ({"hired": "yes"}, {}, "'hired' has only one class"),
        ({"hired": ["yes"] + ["no"] * 119}, {}, "too few rows of one class.*1 of 120"),
        ({"hired": ["yes", "no"] * 10 + [""] * 100}, {}, "Too few rows: found 20"),
        ({"sex": "Male"}, {}, "'sex' holds only one group, 'Male'"),
        ({"sex": "?"}, {}, "'sex' holds no known group"),
        ({"sex": ["F"] * 3 + ["M"] * 117}, {}, "Too few rows in the groups of 'sex'"),
        ({}, {"sensitive": "age"}, "'age' is numeric.*data.cut=age="),
        ({}, {"sensitive": "age", "cut": {"age": 400}}, "only one group, '<400'"),
        ({}, {"sensitive": "Hired"}, "'hired' is the label"),
        ({}, {"cut": {"age": 40}}, "'age', which is neither label nor sensitive"),
        ({}, {"merge": {"city": {"x": "NA"}}}, "not a sensitive column"),
        ({"salary": [1.0, np.inf] * 60}, {}, "'salary' holds an infinite value"),
        ({}, {"drop": ["age", "salary", "city", "joined"]}, "No column is left"),
    ],
)
def test_table_with_invalid_roles_is_rejected(applicants, make_dataset, change, options, message):
    with pytest.raises(InputError, match=message):
        make_dataset(applicants.assign(**change), **options)


def test_test_table_is_test_split_and_does_not_affect_schema(applicants, make_dataset):
    table = applicants.assign(office="north")
    other = applicants[:50].assign(office="south", age=0.5, sex="Another").rename(columns=str.upper)
    first = make_dataset(table, table[:30].assign(age=99), allow_out_of_range=True)
    second = make_dataset(table, other, allow_out_of_range=True)
    assert (second.splits[120:] == Split.TEST).all()
    assert np.bincount(second.splits).tolist() == [108, 12, 50]
    assert first.metadata.schema_ == second.metadata.schema_
    np.testing.assert_array_equal(first.splits[:120], second.splits[:120])
    np.testing.assert_array_equal(first.constrained_groups[:120], second.constrained_groups[:120])
    assert (second.constrained_groups[120:] == -1).all()
    with pytest.raises(InputError, match=r"In the test table: .* no column 'salary'"):
        make_dataset(table, table.drop(columns="salary"))


def test_schema_ignores_test_split(applicants, make_dataset):
    table = applicants.assign(office="north", age=applicants.age.astype(float))
    dataset = make_dataset(table)
    table.loc[dataset.splits == Split.TEST, ["office", "age"]] = ["south", 0.5]
    assert make_dataset(table).metadata == dataset.metadata


def build_from_columns(features, labels, sensitive, **options):
    roles = Roles.from_columns(features, labels, sensitive, **options)
    return build_dataset(roles, assign_splits(roles, SplitParameters(), seed=0), seed=0)


def test_from_columns_matches_from_table(applicants, make_dataset, assert_same_features):
    features = applicants.drop(columns=["hired", "sex"]).set_axis(range(120, 0, -1))
    actual = build_from_columns(
        features, (applicants.hired == "yes").to_numpy(), applicants[["sex"]]
    )
    expected = make_dataset(applicants)
    assert_same_features(actual.features, expected.features)
    np.testing.assert_array_equal(actual.splits, expected.splits)
    assert actual.metadata.groups == expected.metadata.groups


def test_pickled_roles_give_same_dataset(applicants, make_dataset, assert_same_features):
    table = applicants.assign(salary=[f"{index},500" for index in applicants.index % 50])
    data = DataParameters(label="hired", favourable="yes", sensitive="sex", decimal=",")
    roles = pickle.loads(pickle.dumps(Roles.from_table(table[:80], table[80:], data)))
    splits = assign_splits(roles, SplitParameters(), seed=0)
    assert splits.dtype == np.int8
    actual, expected = (
        build_dataset(roles, splits, 0),
        make_dataset(table[:80], table[80:], decimal=","),
    )
    assert actual.metadata == expected.metadata
    assert_same_features(actual.features, expected.features)
    assert actual.features.columns["salary"][[1, 81]].tolist() == [1.5, 31.5]


def test_kept_column_is_used_when_no_other_column_is(applicants, make_dataset):
    table = applicants[["sex", "hired"]].assign(serial=applicants.index)
    assert make_dataset(table, keep="serial").metadata.schema_.names == ["serial"]


def test_from_columns_rejects_invalid_arguments(applicants):
    with pytest.raises(InputError, match="X has the sensitive column 'sex'"):
        build_from_columns(applicants, None, applicants[["sex"]])
    with pytest.raises(InputError, match="X has 120, sensitive_features has 119"):
        build_from_columns(applicants[["age"]], None, applicants[["sex"]][1:])
    assert (
        "sex"
        in build_from_columns(
            applicants, None, applicants[["sex"]], include_sensitive=True
        ).features.columns
    )


def test_dataset_round_trips_through_bundle_and_splits(
    applicants, make_dataset, assert_same_features
):
    applicants.loc[0, "sex"] = None
    dataset = make_dataset(applicants)
    bundle = pickle.loads(pickle.dumps(dataset)).to_bundle()
    stored = Dataset.from_bundle(Bundle(json.loads(json.dumps(bundle.meta)), bundle.arrays))
    actual = Dataset.concat([stored.select_splits(split) for split in Split])
    expected = dataset.take(np.argsort(dataset.splits, kind="stable"))
    assert actual.metadata == dataset.metadata
    assert_same_features(actual.features, expected.features)
    pd.testing.assert_frame_equal(actual.sensitive, expected.sensitive)
    np.testing.assert_array_equal(actual.labels, expected.labels)


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.integers(5, 400), st.integers(1, 6), st.sampled_from([0, 0.1, 0.3]), st.integers(0, 99))
def test_splits_and_folds_are_stratified(row_count, group_count, test, seed):
    rng = np.random.default_rng(seed)
    labels, groups = rng.integers(0, 2, row_count), rng.integers(-1, group_count, row_count)
    splits = assign_row_splits(labels, groups, SplitParameters(test=test), seed)
    folds = assign_folds(labels, groups, 5, seed)
    strata = [groups == group for group in set(groups)]
    for members in [*strata, *(stratum & (labels == 1) for stratum in strata)]:
        train, validation, held_out = np.bincount(splits[members], minlength=3)
        assert abs(held_out - test * members.sum()) < 1
        assert abs(validation - 0.1 * (train + validation)) < 1
        assert np.ptp(np.bincount(folds[members], minlength=5)) <= 1


def test_splits_depend_only_on_seed(applicants, make_dataset):
    first, repeated, other = (make_dataset(applicants, seed=seed).splits for seed in (1, 1, 2))
    assert (first == repeated).all()
    assert (first != other).any()


def test_group_coverage_raises_for_train_and_warns_otherwise(applicants, make_dataset):
    dataset = make_dataset(applicants)

    def move_first_group_to(split):
        return replace(dataset, splits=np.where(dataset.groups == 0, split, dataset.splits))

    with pytest.raises(InputError, match="train split has no row of group 'Female'"):
        check_group_coverage(move_first_group_to(Split.TEST))
    with pytest.warns(EvenhandWarning, match="split has no row of group 'Female'"):
        check_group_coverage(move_first_group_to(Split.TRAIN))


def test_column_filled_for_one_class_is_left_out(applicants, make_dataset):
    table = applicants.assign(
        woman=applicants.sex.map({"Female": "x"}),
        started=applicants.hired.map({"yes": 1.0}),
        referred=pd.Series("x", applicants.index).where(applicants.index % 3 == 0),
    )
    actual = get_notes(make_dataset(table))
    assert actual["woman"] == "left out: restates the sensitive column 'sex'"
    assert actual["started"] == "left out: restates the label"
    assert actual["referred"].startswith("used")


def test_label_with_only_favourable_or_missing_is_rejected(applicants, make_dataset):
    with pytest.raises(InputError, match=r"'hired' has only one class.*If a blank means no"):
        make_dataset(applicants.assign(hired=applicants.hired.where(applicants.hired == "yes")))


def test_unfavourable_counts_pool_rare_values(applicants, make_dataset):
    hired = ["yes"] * 50 + ["late"] * 6 + ["no"] * 60 + ["ask Ann", "ask Bo", None, None]
    actual = make_dataset(applicants.assign(hired=hired)).metadata.unfavourable
    assert list(actual.items()) == [("no", 60), ("late", 6), ("(rare values)", 2)]


def test_rescaled_test_table_is_rejected_unless_allowed(applicants, make_dataset):
    training, test = applicants[:80], applicants[80:].assign(age=applicants["age"] * 12)
    with pytest.raises(InputError, match="In the test table: Column 'age' lies mostly outside"):
        make_dataset(training, test)
    assert len(make_dataset(training, test, allow_out_of_range=True)) == 120


def test_sensitive_spellings_of_test_table_join_training_groups(applicants, make_dataset):
    is_female = applicants["sex"] == "Female"
    training = applicants.assign(sex=is_female.map({True: "yes", False: "no"}))[:80]
    test = applicants.assign(sex=is_female.map({True: "Y", False: "N"}))[80:]
    groups = make_dataset(training, test).metadata.groups
    assert [group.key for group in groups] == [("no",), ("yes",)]


def test_merge_can_name_each_spelling_of_yes(applicants, make_dataset):
    table = applicants.assign(sex=["yes", "Y", "no"] * 40)
    groups = make_dataset(table, merge={"sex": {"member": ["yes", "Y"]}}).metadata.groups
    assert [group.count for group in groups] == [80, 40]
