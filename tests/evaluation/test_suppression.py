"""No published rate is over fewer than five people."""

import numpy as np
import pandas as pd
import pytest

from evenhand.core.evaluation.decisions import RATES, compare_decisions, measure_decisions
from evenhand.core.evaluation.verdict import evaluate_targets
from evenhand.core.metrics.geometry import measure_cluster_fractions
from evenhand.core.metrics.group_counts import count_groups
from evenhand.core.models.policy import DecisionPolicy
from evenhand.core.parameters.targets import Targets


def measure_teams(**label_counts):
    """Evaluate teams given as (positives, negatives), with alternating decisions."""
    teams = np.repeat(list(label_counts), [sum(counts) for counts in label_counts.values()])
    labels = np.concatenate([np.repeat([1, 0], counts) for counts in label_counts.values()])
    return measure_decisions(np.arange(len(labels)) % 2, labels, pd.DataFrame({"team": teams}))


@pytest.mark.parametrize(
    ("label_counts", "expected"),
    [
        ((5, 5), [True, True, True]),
        ((1, 6), [True, False, False]),
        ((4, 100), [True, False, False]),
        ((6, 1), [True, False, False]),
        ((100, 4), [True, True, False]),
        ((0, 6), [True, False, True]),
        ((2, 2), [False, False, False]),
    ],
)
def test_conditional_rates_are_withheld_for_rare_label(label_counts, expected):
    group = measure_teams(a=(10, 10), b=label_counts)["groups"][1]
    assert [group[name] is not None for name in RATES] == expected


def test_gap_omits_group_with_withheld_rate_and_is_not_met():
    evaluation = measure_teams(a=(1000, 1000), b=(1000, 1000), c=(1, 6))
    summary = evaluate_targets(
        evaluation | {"beats_majority": True}, Targets(max_opportunity_gap=0.2), ["team"]
    )
    assert (evaluation["opportunity_gap"]["value"], summary["verdict"]) == (0, "inconclusive")
    assert "too few people to judge “c”" in summary["reasons"][-1]


@pytest.mark.parametrize("seed", range(10))
def test_error_rates_are_independent_of_people_with_rare_label(seed):
    rng = np.random.default_rng(seed)
    people = pd.DataFrame(
        {
            "sex": rng.choice(["F", "M", None], 150, p=[0.45, 0.45, 0.1]),
            "band": rng.choice(["a", "b", "c"], 150, p=[0.6, 0.3, 0.1]),
            "label": (rng.random(150) < 0.3).astype(int),
        }
    )
    is_rare = people.groupby(list(people), dropna=False)["label"].transform("size") < 5
    entities = np.repeat(np.arange(150), 1 + 5 * (seed % 2))
    rows, decisions = people.iloc[entities], rng.random(len(entities)) < 0.5

    def collect_error_rates(decisions):
        evaluation = measure_decisions(
            decisions, rows["label"], rows[["sex", "band"]], entities=entities
        )
        return [
            group[name]
            for table in (evaluation, *evaluation["columns"].values())
            for group in filter(None, [*table["groups"], table["unknown"]])
            for name in RATES[1:]
        ]

    expected = collect_error_rates(decisions)
    assert is_rare.any() and any(expected)
    assert collect_error_rates(decisions ^ is_rare.to_numpy()[entities]) == expected


@pytest.mark.parametrize("rows_per_person", [1, 12])
def test_overall_rates_need_five_labelled_people(rows_per_person):
    entities = np.repeat(np.arange(40), rows_per_person)
    sensitive = pd.DataFrame({"team": np.array(["a", "b"])[entities % 2]})
    group_counts, decisions = count_groups(sensitive, entities=entities), entities % 3 == 0
    for labelled_count in (4, 5):
        labels = np.where(entities < labelled_count, entities % 2, -1)
        evaluation = measure_decisions(
            decisions, labels, sensitive, logits=decisions - 0.5, entities=entities
        )
        evaluation |= compare_decisions(decisions, ~decisions, labels, group_counts)
        for name in ("accuracy", "log_loss", "majority_accuracy", "accuracy_change"):
            assert (evaluation[name] is None) == (labelled_count < 5)


def test_accuracy_includes_small_groups_only_if_they_total_five_people():
    assert measure_teams(a=(10, 10), b=(10, 10), c=(0, 1))["accuracy"]["value"] == 20 / 40
    evaluation = measure_teams(a=(10, 10), b=(10, 10), c=(0, 3), d=(0, 2))
    assert evaluation["accuracy"]["value"] == 23 / 45


def measure_rows(teams, labels, decisions):
    labels, decisions = np.array(labels), np.array(decisions, bool)
    sensitive = pd.DataFrame({"team": teams})
    policy = DecisionPolicy(costs=(5, 1))
    return measure_decisions(decisions, labels, sensitive, logits=decisions - 0.5, policy=policy)


@pytest.mark.parametrize(
    ("team_labels", "swapped_indices"),
    [
        pytest.param([1] + [0] * 11, [5], id="one positive"),
        pytest.param([1] * 4 + [0] * 40, [5], id="four positives in a large group"),
        pytest.param([0] * 2 + [1] * 12, [5], id="two negatives"),
        pytest.param([1] * 2 + [0] * 12 + [-1] * 6, [19], id="two positives and six unlabelled"),
        pytest.param([-1] + [0] * 8 + [1] * 8, [5], id="one unlabelled"),
        pytest.param([-1] * 4 + [0] * 8 + [1] * 8, [5, 15], id="four unlabelled"),
    ],
)
def test_rate_over_few_people_is_not_derivable(team_labels, swapped_indices):
    """Moving favourable decisions out of the few people must change no published figure."""
    teams = ["a"] * len(team_labels) + ["b", "c"] * 200
    labels = team_labels + [0, 0, 1, 1] * 100
    decisions = np.array([1] * 3 + [0] * (len(team_labels) - 3) + [0, 0, 1, 1] * 100)
    expected = measure_rows(teams, labels, decisions)
    decisions[: len(swapped_indices)], decisions[swapped_indices] = 0, 1
    assert measure_rows(teams, labels, decisions) == expected
    assert expected["accuracy"] and expected["groups"][0]["selection_rate"]


def test_accuracy_keeps_withheld_groups_whose_rare_labels_total_five_people():
    evaluation = measure_teams(a=(100, 100), b=(3, 10), c=(2, 10))
    assert evaluation["accuracy_rows"] == evaluation["labelled_rows"]


def test_accuracy_keeps_withheld_group_above_max_omitted_fraction():
    assert measure_teams(a=(20, 20), b=(2, 8))["accuracy_rows"] == 40
    assert measure_teams(a=(20, 20), b=(2, 9))["accuracy_rows"] == 51


def test_unlabelled_person_does_not_withhold_rates_of_large_group():
    evaluation = measure_rows(["a"] * 30, [-1] + [1] * 14 + [0] * 15, np.arange(30) % 2)
    assert all(evaluation["groups"][0][name] for name in RATES)


def test_cluster_share_is_withheld_for_fewer_than_five_people():
    rows = np.r_[np.zeros(50), np.full(4, 100)][:, None]
    (result,) = measure_cluster_fractions(rows, rows, seed=0, min_people=5)
    assert result["original_shares"] == [0.5, None]
