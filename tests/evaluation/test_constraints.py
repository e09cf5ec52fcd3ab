"""Constraints, and the verdict over a list of them."""

import numpy as np
import pandas as pd
import pytest

from evenhand.core.constraints import Constraint, Grouping, build_constraints
from evenhand.core.evaluation.decisions import measure_decisions
from evenhand.core.evaluation.verdict import evaluate_constraints
from evenhand.core.exceptions import InputError
from evenhand.core.metrics.fairness import METRICS
from evenhand.core.parameters.targets import Targets


def test_build_constraints_uses_default_limits_and_all_columns():
    constraints = build_constraints(Targets(), ["sex", "race"])
    assert list(map(str, constraints)) == ["parity gap at most 0.05", "impact ratio at least 0.8"]
    assert {constraint.grouping for constraint in constraints} == {Grouping(("sex", "race"))}


def test_each_constraint_is_evaluated_on_its_grouping():
    indices = np.arange(8000)
    sensitive = pd.DataFrame({"sex": indices % 2, "race": indices // 2 % 2}).astype(str)
    decisions = indices // 4 % 10 < np.where(indices % 2, 7, 3)
    constraints = [
        Constraint(METRICS["parity_gap"], Grouping(columns), 0.05)
        for columns in [("race",), ("sex",), ("sex", "race")]
    ]
    summary = evaluate_constraints(measure_decisions(decisions, None, sensitive), constraints)
    assert [result["verdict"] for result in summary["targets"]] == ["met", "missed", "missed"]
    assert summary["verdict"] == "missed"


def test_grouping_of_two_of_three_columns_raises_descriptive_error():
    rng = np.random.default_rng(0)
    sensitive = pd.DataFrame(rng.integers(2, size=(400, 3)), columns=["sex", "race", "age"])
    evaluation = measure_decisions(rng.random(400) < 0.5, None, sensitive.astype(str))
    constraint = Constraint(METRICS["parity_gap"], Grouping(("sex", "race")), 0.05)
    with pytest.raises(NotImplementedError, match=r"'sex', 'race'.*one sensitive column or all"):
        evaluate_constraints(evaluation, [constraint])


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_build_constraints_other_tasks_default_to_parity(task):
    assert [str(c) for c in build_constraints(Targets(), ["sex"], task)] == [
        "parity gap at most 0.05"
    ]


@pytest.mark.parametrize(
    ("task", "name"),
    [
        ("binary", "max_mean_gap"),
        ("multiclass", "max_mean_gap"),
        ("multiclass", "min_impact_ratio"),
        ("multiclass", "max_score_gap"),
        ("regression", "max_opportunity_gap"),
        ("regression", "max_odds_gap"),
    ],
)
def test_build_constraints_rejects_target_of_another_task(task, name):
    with pytest.raises(InputError, match=f"targets.{name} does not apply to the {task} task"):
        build_constraints(Targets(**{name: 0.5}), ["sex"], task)
