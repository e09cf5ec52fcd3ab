"""Minimums, intervals and probes for tables in which one person has several rows."""

from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

from evenhand.core.evaluation.decisions import RATES, compare_decisions, measure_decisions
from evenhand.core.evaluation.performance import measure_accuracy
from evenhand.core.metrics.auc import estimate_auc
from evenhand.core.metrics.geometry import measure_neighbourhoods
from evenhand.core.metrics.group_counts import count_groups
from evenhand.core.metrics.probes import measure_leakage

ROWS_PER_PERSON = 12


def repeat_people(people_count):
    return np.repeat(np.arange(people_count), ROWS_PER_PERSON)


def simulate_coverage(correlation, *, is_unbalanced=False, use_entities=True, repeats=500):
    """Return the coverage of each interval over samples of 120 people with known true values."""
    rng = np.random.default_rng(0)
    shift = NormalDist().inv_cdf(0.7)
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    losses = np.logaddexp(0, [nodes, -nodes, nodes + shift, -nodes - shift])
    expected = {
        "accuracy": 0.5,
        "log_loss": np.average(losses.mean(axis=0), weights=weights),
        "selection_rate": 0.7,
        "true_positive_rate": 0.7,
        "parity_gap": 0.2,
        "opportunity_gap": 0.2,
        "impact_ratio": 0.5 / 0.7,
        "accuracy_change": 0.0,
        "auc": ndtr(shift / np.sqrt(2)),
    }
    is_covered = []
    for _ in range(repeats):
        sizes = rng.geometric(1 / ROWS_PER_PERSON, 120) if is_unbalanced else ROWS_PER_PERSON
        entities = np.repeat(np.arange(120), sizes)
        groups, labels = entities % 2, rng.integers(2, size=120)[entities]
        scores = shift * groups + np.sqrt(correlation) * rng.normal(size=120)[entities]
        scores += np.sqrt(1 - correlation) * rng.normal(size=len(entities))
        sensitive = pd.DataFrame({"team": pd.Categorical.from_codes(groups, ["a", "b"])})
        passed_entities = entities if use_entities else None
        evaluation = measure_decisions(scores > 0, labels, sensitive, entities=passed_entities)
        group_counts = count_groups(sensitive, entities=passed_entities)
        estimates = (
            evaluation | evaluation["groups"][1] | {"impact_ratio": evaluation["impact_ratio"]}
        )
        estimates |= measure_accuracy(scores > 0, labels, scores, group_counts)
        estimates |= compare_decisions(scores > 1, scores > 0, labels, group_counts)
        estimates["auc"] = estimate_auc(np.column_stack([-scores, scores]), groups, passed_entities)
        is_covered.append(
            {k: estimates[k]["low"] <= v <= estimates[k]["high"] for k, v in expected.items()}
        )
    return pd.DataFrame(is_covered).mean()


@pytest.mark.parametrize(("correlation", "is_unbalanced"), [(1, False), (0.5, False), (0.8, True)])
def test_intervals_have_nominal_coverage_with_repeated_rows(correlation, is_unbalanced):
    coverage = simulate_coverage(correlation, is_unbalanced=is_unbalanced)
    assert coverage.between(0.915, 0.985).all(), coverage.to_dict()


def test_intervals_undercover_without_entities():
    assert (simulate_coverage(1, use_entities=False, repeats=60) < 0.7).all()


@pytest.mark.parametrize("favoured_count", [0, 1, 7, 20])
def test_identical_rows_give_intervals_of_one_row_per_person(favoured_count):
    decisions = np.r_[np.arange(20) < favoured_count, np.arange(20) < 10]
    labels, sensitive = np.arange(40) % 2, pd.DataFrame({"team": np.repeat(["a", "b"], 20)})
    entities = repeat_people(40)
    expected = measure_decisions(decisions, labels, sensitive)
    actual = measure_decisions(
        decisions[entities], labels[entities], sensitive.iloc[entities], entities=entities
    )
    for name in ("accuracy", "majority_accuracy", "parity_gap", "odds_gap", "impact_ratio"):
        assert actual[name] == pytest.approx(expected[name])
    for name in RATES:
        assert actual["groups"][0][name] == pytest.approx(expected["groups"][0][name])


@pytest.mark.parametrize("small_group", ["z", None])
def test_group_of_two_people_with_many_rows_has_no_rates(small_group):
    entities = repeat_people(42)
    sensitive = pd.DataFrame({"team": np.array(["a", "b"] * 20 + [small_group] * 2)[entities]})
    decisions, labels = entities % 3 == 0, np.arange(len(entities)) % 2
    evaluation = measure_decisions(decisions, labels, sensitive, entities=entities)
    group = evaluation["unknown"] or evaluation["groups"][-1]
    assert (group["count"], group["people"], group["rated"]) == (24, 2, 0)
    assert [group[name] for name in RATES] == [None] * 3
    assert (evaluation["people"], evaluation["unrated_people"]) == (42, 2)
    group_counts = count_groups(sensitive, entities=entities)
    change = compare_decisions(decisions, ~decisions, labels, group_counts)
    assert [group["people"] for group in change["groups"]] == [20, 20]


def test_probe_is_not_fitted_on_people_that_it_scores():
    rng = np.random.default_rng(0)
    entities = repeat_people(120)
    values, groups = rng.normal(size=(120, 6))[entities], entities % 2
    is_held_out = entities >= 60
    arguments = (values, groups, values[is_held_out], groups[is_held_out])
    assert measure_leakage(*arguments, seed=0)["auc"]["value"] > 0.95
    leakage = measure_leakage(
        *arguments, seed=0, fit_entities=entities, entities=entities[is_held_out]
    )
    assert leakage["auc"]["low"] < 0.5 < leakage["auc"]["high"]
    assert leakage["fit_rows"] == 60 * ROWS_PER_PERSON


def test_probe_minimum_counts_people():
    entities = repeat_people(8)
    values, groups = entities[:, None], entities % 2
    options = {"seed": 0, "fit_entities": entities, "entities": entities + 8}
    assert measure_leakage(values, groups, values, groups, **options) is None


def test_neighbourhoods_exclude_rows_of_same_person():
    entities = repeat_people(300)
    values = np.random.default_rng(0).normal(size=(300, 3))[entities]
    arguments = (values, entities % 2, np.zeros(len(entities)))
    options = {"neighbour_count": 10, "max_people": 5000, "seed": 0}
    assert measure_neighbourhoods(*arguments, **options)["own_group_share"] == 1
    balance = measure_neighbourhoods(*arguments, **options, entities=entities)
    assert (balance["rows"], balance["own_group_share"]) == (300, pytest.approx(0.5, abs=0.04))
