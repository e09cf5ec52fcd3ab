"""Constant and uninformative decisions meet no target."""

import numpy as np
import pandas as pd
import pytest

from evenhand.core.constraints import DEGENERATE_CAUSES
from evenhand.core.evaluation.decisions import measure_decisions
from evenhand.core.evaluation.verdict import evaluate_targets, passes_check
from evenhand.core.parameters.targets import Targets
from evenhand.core.reporting.html import render_report
from evenhand.core.reporting.summary import format_summary
from evenhand.estimators.audit_result import AuditResult

INDICES = np.arange(8000)
RARE_LABELS = (INDICES < 400).astype(int)


def evaluate_decisions(decisions, labels=None, *, trained=False, entities=None):
    sensitive = pd.DataFrame({"team": np.resize(["a", "b"], len(decisions))})
    evaluation = measure_decisions(decisions, labels, sensitive, entities=entities)
    targets, objective = Targets(max_parity_gap=0.05), "accuracy" if trained else None
    summary = evaluate_targets(evaluation, targets, ["team"], objective=objective)
    study = {"favourable": [], "sensitive": ["team"]}
    return summary | {"kind": "audit", "study": study, "model": evaluation, "provenance": {}}


@pytest.mark.parametrize(
    ("decisions", "labels", "trained", "expected"),
    [
        (INDICES >= 0, None, False, "constant"),
        (INDICES < 0, RARE_LABELS, True, "constant"),
        (INDICES >= 4, None, False, "constant"),
        (INDICES < 9, RARE_LABELS, False, "constant"),
        (INDICES < 2000, RARE_LABELS, True, "no_better_than_majority"),
        (INDICES % 8 < 2, RARE_LABELS, False, "no_better_than_chance"),
        (INDICES >= 2000, RARE_LABELS, False, "no_better_than_chance"),
    ],
)
def test_degenerate_decisions_are_not_met_in_any_output(decisions, labels, trained, expected):
    metrics = evaluate_decisions(decisions, labels, trained=trained)
    (target,) = metrics["targets"]
    assert target["estimate"]["high"] < target["limit"]
    assert metrics["degenerate"] == expected
    assert metrics["verdict"] == target["verdict"] == "inconclusive"
    assert not passes_check(metrics) and not AuditResult(metrics).passed
    assert DEGENERATE_CAUSES[expected] in target["reason"]
    for text in (" ".join(format_summary(metrics).split()), render_report(metrics, {})):
        assert f"No target can count as met, because {DEGENERATE_CAUSES[expected]}." in text


@pytest.mark.parametrize(
    ("decisions", "labels", "trained"),
    [
        pytest.param(INDICES < 10, None, False, id="selective"),
        pytest.param(INDICES < 2000, RARE_LABELS, False, id="better than chance"),
        pytest.param(INDICES < 500, RARE_LABELS, True, id="beats majority"),
        pytest.param(
            INDICES < 2000, np.where(INDICES < 2000, RARE_LABELS, -1), False, id="selective labels"
        ),
    ],
)
def test_informative_decisions_can_be_met(decisions, labels, trained):
    metrics = evaluate_decisions(decisions, labels, trained=trained)
    assert (metrics["verdict"], metrics["degenerate"], passes_check(metrics)) == ("met", None, True)


@pytest.mark.parametrize(
    ("decisions", "separation", "expected"),
    [
        (INDICES % 8 < 2, 1.0, None),
        (INDICES % 8 < 2, 0.0, "no_better_than_chance"),
        (INDICES >= 2000, 1.0, "no_better_than_chance"),
    ],
)
def test_auc_decides_unless_decisions_are_worse_than_chance(decisions, separation, expected):
    sensitive = pd.DataFrame({"team": np.resize(["a", "b"], len(decisions))})
    logits = INDICES % 4 + separation * RARE_LABELS
    evaluation = measure_decisions(decisions, RARE_LABELS, sensitive, logits=logits)
    summary = evaluate_targets(evaluation, Targets(), ["team"], objective="selection_rate")
    assert summary["degenerate"] == expected


def test_four_of_twenty_people_is_not_constant():
    assert evaluate_decisions(np.arange(20) < 4)["degenerate"] is None


def test_constant_decision_counts_people():
    entities = INDICES // 40 * 2 + INDICES % 2
    assert evaluate_decisions(entities < 2)["degenerate"] is None
    assert evaluate_decisions(entities < 2, entities=entities)["degenerate"] == "constant"


def test_uninformative_decisions_can_still_miss_target():
    metrics = evaluate_decisions(INDICES % 2 == 0, RARE_LABELS)
    assert (metrics["verdict"], metrics["degenerate"]) == ("missed", "no_better_than_chance")


@pytest.mark.parametrize("objective", ["cost", "selection_rate"])
@pytest.mark.parametrize(
    ("decisions", "expected"),
    [
        (INDICES < 2000, None),
        (INDICES < 80, None),
        (INDICES % 8 < 2, "no_better_than_chance"),
        (INDICES < 0, "constant"),
    ],
)
def test_majority_rule_is_ignored_for_other_objectives(objective, decisions, expected):
    evaluation = evaluate_decisions(decisions, RARE_LABELS)["model"]
    summary = evaluate_targets(
        evaluation, Targets(max_parity_gap=0.05), ["team"], objective=objective
    )
    assert summary["degenerate"] == expected
    assert (summary["verdict"] == "met") == (expected is None)
