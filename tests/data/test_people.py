"""Tables in which one person has several rows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand.core.data.dataset import Dataset
from evenhand.core.data.entities import compute_effective_sizes, count_entities
from evenhand.core.data.splitting import assign_folds, assign_row_splits
from evenhand.core.exceptions import InputError
from evenhand.core.parameters.data import SplitParameters

IDENTIFIERS = {
    "customer_id": lambda index: f"C{70_000 + 13 * index}",
    "CustomerID": lambda index: 5000 + 7 * index,
    "member_no": lambda index: float(index),
    "contact": lambda index: f"person{index}@example.test",
    "tin": lambda index: f"900-10-{1000 + index}",
    "kunde": lambda index: f"K-{index:04}",
    "konto": lambda index: 40_000_000 + 997 * index,
    "Employee": lambda index: f"{'abcdefghij'[index // 10]}x {'abcdefghij'[index % 10]}y",
    "customer": lambda index: f"{index * 2654435761 % 2**32:08x}",
    "masked": lambda index: f"***-**-{1000 + index}",
    "cpf": lambda index: f"{100 + index}.456.789-01",
    "Personalnummer": lambda index: 10_000 + 37 * index,
    "id": lambda index: index,
}


def make_people(person_count, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "income": rng.integers(10_000, 90_000, person_count),
            "debt": rng.gamma(2, 3, person_count).round(2),
            "owner": rng.choice(["owns", "rents"], person_count),
            "sex": rng.choice(["F", "M"], person_count),
            "hired": rng.choice(["yes", "no"], person_count),
        }
    )


def repeat_rows(people, repeat_count):
    """Return a shuffled panel, whose index is the person."""
    panel = people.loc[people.index.repeat(repeat_count)]
    return panel.assign(month=np.tile(np.arange(repeat_count), len(people))).sample(
        frac=1, random_state=0
    )


def assert_split_by_person(dataset, person_of_row):
    assert pd.Series(dataset.splits).groupby(np.asarray(person_of_row)).nunique().max() == 1
    assert dataset.metadata.people == len(set(person_of_row))


def get_actions(dataset):
    return {note.column: note.action for note in dataset.metadata.schema_.notes}


@pytest.mark.parametrize("name", IDENTIFIERS)
def test_repeated_identifier_is_left_out_and_defines_split(name, make_dataset):
    people = make_people(80).assign(**{name: list(map(IDENTIFIERS[name], range(80)))})
    panel = repeat_rows(people, 12)
    dataset = make_dataset(panel)
    assert get_actions(dataset)[name] == "left out"
    assert dataset.metadata.id_column == name
    assert dataset.metadata.schema_.names == ["income", "debt", "owner", "month"]
    assert "flagged" not in get_actions(dataset).values()
    assert_split_by_person(dataset, panel.index)


def test_dropped_identifier_still_defines_split(make_dataset):
    panel = repeat_rows(make_people(80).assign(customer_id=range(80)), 6)
    dataset = make_dataset(panel, drop="customer_id")
    assert dataset.metadata.id_column == "customer_id"
    assert_split_by_person(dataset, panel.index)


def test_repeated_rows_without_identifier_stay_in_one_split(make_dataset):
    panel = repeat_rows(make_people(200), 3)
    dataset = make_dataset(panel)
    assert dataset.metadata.id_column is None
    assert "income" in dataset.metadata.schema_.names
    assert_split_by_person(dataset, panel.index)


def make_panel_with_one_constant(person_count, seed=0):
    """Return a panel in which only `income` and `sex` are constant within a person."""
    panel = repeat_rows(make_people(person_count, seed), 4)
    varying = make_people(len(panel), seed + 100)[["debt", "owner", "hired"]]
    return panel.assign(**{name: values.to_numpy() for name, values in varying.items()})


@pytest.mark.parametrize("dtype", [int, str])
def test_panel_with_one_constant_column_stays_in_one_split(dtype, make_dataset):
    panel = make_panel_with_one_constant(200).astype({"income": dtype})
    dataset = make_dataset(panel)
    assert dataset.metadata.id_column is None
    assert "income" in dataset.metadata.schema_.names
    assert_split_by_person(dataset, panel["income"])


def test_chance_match_of_constant_column_with_test_table_is_accepted(make_dataset):
    table, test_table = make_panel_with_one_constant(200), make_panel_with_one_constant(200, seed=1)
    test_table.loc[0, ["income", "sex"]] = table.loc[0, ["income", "sex"]].iloc[0].tolist()
    assert len(make_dataset(table, test_table)) == 1600
    with pytest.raises(InputError, match="test table repeats the training table"):
        make_dataset(table[table["month"] < 3], table[table["month"] == 3])


def test_repeating_proxy_of_group_does_not_define_split(make_dataset):
    height = np.random.default_rng(1).integers(1500, 1900, 2000) / 10
    table = make_people(2000).assign(height=height, sex=np.where(height < 170, "F", "M"))
    assert make_dataset(table).entities is None


def test_explicit_id_overrides_detection(make_dataset):
    people = make_people(160).assign(customer_id=range(160), family=np.arange(160) // 2)
    panel = repeat_rows(people, 3)
    dataset = make_dataset(panel, id="family")
    assert get_actions(dataset)["family"] == get_actions(dataset)["customer_id"] == "left out"
    assert_split_by_person(dataset, panel["family"])


@pytest.mark.parametrize("name", ["branch_id", "postcode", "job_code"])
def test_frequent_category_is_not_an_identifier(name, make_dataset):
    codes = np.random.default_rng(1).integers(100, 160, 1500)
    dataset = make_dataset(make_people(1500).assign(**{name: [f"B{code}" for code in codes]}))
    assert get_actions(dataset)[name] == "used"
    assert dataset.entities is None


@pytest.mark.parametrize("name", ["staff_id", "hiring_manager_employee_id", "no_of_employee"])
def test_caseworker_identifier_does_not_define_split(name, make_dataset):
    caseworkers = np.random.default_rng(1).integers(0, 60, 900)
    table = make_people(900).assign(application_id=range(900), **{name: caseworkers})
    assert make_dataset(table).entities is None


def test_segregated_category_does_not_define_split(make_dataset):
    job = np.random.default_rng(1).integers(0, 40, 900)
    table = make_people(900).assign(job_code=[f"J{code}" for code in job], sex=job % 2)
    assert make_dataset(table).entities is None


@pytest.mark.parametrize("placeholder", ["", "n/a", "0"])
def test_missing_identifiers_are_different_people(placeholder, make_dataset):
    identifiers = [f"C{index}" if index % 4 else placeholder for index in range(400)]
    assert make_dataset(make_people(400).assign(customer_id=identifiers)).entities is None


def test_minimum_counts_are_of_people(make_dataset):
    people = make_people(90).assign(customer_id=range(90))
    people.loc[:5, "sex"] = "X"
    groups = make_dataset(repeat_rows(people, 12)).metadata.groups
    assert [(g.count, g.constrained) for g in groups if g.name == "X"] == [(6, False)]
    with pytest.raises(InputError, match=r"Too few people: by 'customer_id' .* belong to 25"):
        make_dataset(repeat_rows(people[10:35], 12))


def test_entities_round_trip_through_bundle(make_dataset):
    dataset = make_dataset(repeat_rows(make_people(80), 3))
    restored = Dataset.from_bundle(dataset.to_bundle())
    np.testing.assert_array_equal(restored.entities, dataset.entities)


@pytest.mark.parametrize("name", ["class_rank", "platz"])
def test_predictive_rank_is_a_feature(name, make_dataset):
    rng = np.random.default_rng(2)
    rank = rng.permutation(600) + 1
    hired = np.where(rank + rng.normal(0, 200, 600) < 300, "yes", "no")
    assert (
        get_actions(make_dataset(make_people(600).assign(**{name: rank}, hired=hired)))[name]
        == "used"
    )


def test_row_counter_of_table_sorted_by_label_is_left_out(make_dataset):
    table = make_people(600).sort_values("hired").assign(n=range(600))
    assert get_actions(make_dataset(table))["n"] == "left out"


@pytest.mark.parametrize(
    "select_test_rows",
    [
        lambda table: table,
        lambda table: table.sample(100, random_state=0).astype(str),
        lambda table: pd.concat([table[:60], make_people(140, seed=5)]),
    ],
    ids=["copy", "sample as text", "partial"],
)
def test_test_table_that_repeats_training_rows_is_rejected(select_test_rows, make_dataset):
    table = make_people(400)
    with pytest.raises(InputError, match="test table repeats the training table"):
        make_dataset(table, select_test_rows(table))


def test_test_table_with_training_people_is_rejected(make_dataset):
    panel = repeat_rows(make_people(80).assign(customer_id=range(80)), 6)
    with pytest.raises(InputError, match="80 people are in both, by column 'customer_id'"):
        make_dataset(panel[panel["month"] < 4], panel[panel["month"] >= 4])


def test_record_numbers_count_as_overlap_only_with_copied_values(make_dataset):
    table, other = (make_people(400, s).assign(id=range(400), sex=["F", "M"] * 200) for s in (0, 1))
    assert len(make_dataset(table, other)) == 800
    with pytest.raises(InputError, match="200 people are in both, by column 'id'"):
        make_dataset(table, table[:200].assign(income=table["income"] + 100))


def test_test_table_with_own_numbering_is_accepted(make_dataset):
    table, test_table = (
        repeat_rows(make_people(80, seed).assign(customer_id=range(80)), 3) for seed in (0, 1)
    )
    assert make_dataset(table, test_table).metadata.people == 160


def test_chance_matches_between_tables_are_accepted(make_dataset):
    table = make_people(3000).assign(
        income=lambda t: t["income"] // 2000, debt=lambda t: t.debt // 2
    )
    assert make_dataset(table[:2000], table[2000:]).entities is None


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(st.integers(0, 1000), st.integers(10, 60))
def test_splits_and_folds_never_divide_person(seed, person_count):
    rng = np.random.default_rng(seed)
    entities = 3 * rng.integers(0, person_count, 300)
    labels, groups = rng.integers(0, 2, 300), rng.integers(-1, 3, 300)
    splits = assign_row_splits(labels, groups, SplitParameters(), seed, entities)
    for assigned in (splits, assign_folds(labels, groups, 3, seed, entities)):
        assert pd.Series(assigned).groupby(entities).nunique().max() == 1
    people = pd.Series(entities).groupby(groups).nunique().drop(-1).to_numpy()
    np.testing.assert_array_equal(count_entities(groups, entities, 3), people)
    assert (compute_effective_sizes(groups, entities, 3) <= people + 1e-9).all()
