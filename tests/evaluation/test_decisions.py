import json

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame, false_positive_rate, selection_rate, true_positive_rate
from sklearn.metrics import log_loss

from evenhand.core.evaluation.decisions import RATES, compare_decisions, measure_decisions
from evenhand.core.evaluation.verdict import evaluate_targets, passes_check
from evenhand.core.metrics.group_counts import count_groups
from evenhand.core.parameters.targets import Targets


def measure_teams(**groups):
    """Evaluate groups given as (favourable decision count, row count)."""
    names = [name for name, (_, size) in groups.items() for _ in range(size)]
    decisions = np.concatenate(
        [np.arange(size) < positive_count for positive_count, size in groups.values()]
    )
    return measure_decisions(decisions, None, pd.DataFrame({"team": names}))


@pytest.fixture
def scored_rows():
    rng = np.random.default_rng(0)
    sensitive = pd.DataFrame(
        {"sex": rng.choice(["F", "M"], 600), "band": rng.choice(["a", "b", "c"], 600)}
    )
    labels = rng.integers(2, size=600)
    return rng.normal(2 * labels - 1 + (sensitive["sex"] == "M")), labels, sensitive


def test_intersections_and_single_columns_match_fairlearn(scored_rows):
    logits, labels, sensitive = scored_rows
    evaluation = measure_decisions(logits > 0, labels, sensitive, logits=logits)
    metrics = dict(
        zip(RATES, [selection_rate, true_positive_rate, false_positive_rate], strict=True)
    )
    for actual, columns in [
        (evaluation, ["sex", "band"]),
        (evaluation["columns"]["band"], ["band"]),
    ]:
        frame = MetricFrame(
            metrics=metrics,
            y_true=labels,
            y_pred=(logits > 0).astype(int),
            sensitive_features=sensitive[columns],
        )
        table = [[group[name]["value"] for name in RATES] for group in actual["groups"]]
        np.testing.assert_allclose(table, frame.by_group.to_numpy(float))
        assert actual["parity_gap"]["value"] == pytest.approx(frame.difference()["selection_rate"])
    assert evaluation["groups"][0]["group"] == {"sex": "F", "band": "a"}
    assert evaluation["log_loss"]["value"] == pytest.approx(
        log_loss(labels, 1 / (1 + np.exp(-logits)))
    )
    assert evaluation["majority_accuracy"]["value"] == max(labels.mean(), 1 - labels.mean())


def test_evaluation_is_independent_of_groups_under_five(scored_rows):
    logits, labels, sensitive = scored_rows
    sensitive.loc[:3] = ["F", "rare"]
    sensitive.loc[4:5] = ["M", None]
    decisions = logits > 0
    evaluation = measure_decisions(decisions, labels, sensitive)
    decisions[:6], labels[:6] = ~decisions[:6], 1 - labels[:6]

    assert measure_decisions(decisions, labels, sensitive) == evaluation
    rare = next(group for group in evaluation["groups"] if group["group"]["band"] == "rare")
    assert rare["count"] == 4
    assert [rare[name] for name in RATES] == [None] * 3
    assert (evaluation["unrated_rows"], evaluation["unknown"]["count"]) == (6, 2)

    decisions[6] = ~decisions[6]
    assert measure_decisions(decisions, labels, sensitive)["groups"] != evaluation["groups"]


def test_unknown_group_is_reported_but_not_compared():
    sensitive = pd.DataFrame({"sex": ["F"] * 10 + ["M"] * 10 + [None] * 5})
    evaluation = measure_decisions(np.r_[np.arange(20) % 2, [1] * 5], None, sensitive)
    assert evaluation["parity_gap"]["value"] == 0
    assert evaluation["unknown"]["selection_rate"]["value"] == 1
    assert evaluation["accuracy"] is evaluation["opportunity_gap"] is None
    json.dumps(evaluation, allow_nan=False)


def test_compare_decisions_counts_gains_and_losses():
    group_counts = count_groups(pd.DataFrame({"sex": ["F"] * 5 + ["M"] * 5}))
    before, after = (np.array([c == "1" for c in text]) for text in ("1000011110", "1110001101"))
    change = compare_decisions(before, after, before.astype(int), group_counts)
    assert [(group["gained"], group["lost"]) for group in change["groups"]] == [(2, 0), (1, 2)]
    assert change["accuracy_change"]["value"] == -0.5


@pytest.mark.parametrize(
    ("groups", "verdict", "passes"),
    [
        ({"a": (5000, 10000), "b": (5100, 10000)}, "met", True),
        ({"a": (50, 100), "b": (55, 100)}, "inconclusive", True),
        ({"a": (50, 100), "b": (58, 100)}, "inconclusive", False),
        ({"a": (400, 1000), "b": (600, 1000)}, "missed", False),
        ({"a": (100, 10000), "b": (300, 10000)}, "missed", False),  # by the impact ratio alone
        ({"a": (5000, 10000), "b": (5100, 10000), "c": (0, 4)}, "inconclusive", True),
        ({"a": (400, 1000), "b": (600, 1000), "c": (0, 4)}, "missed", False),
        ({"a": (0, 10000), "b": (0, 10000)}, "inconclusive", False),  # the ratio is undefined
    ],
)
def test_verdict_under_default_targets(groups, verdict, passes):
    summary = evaluate_targets(measure_teams(**groups), Targets(), ["team"])
    assert (summary["verdict"], passes_check(summary)) == (verdict, passes)
    assert summary["default_targets"]


def test_verdict_is_inconclusive_when_group_has_no_test_rows():
    sensitive = pd.DataFrame({"team": ["a", "b"] * 5000})
    evaluation = measure_decisions(
        np.arange(10000) < 5000, None, sensitive, expected_groups=[("a",), ("z",)]
    )
    summary = evaluate_targets(evaluation, Targets(), ["team"])
    assert summary["verdict"] == "inconclusive"
    assert "too few people to judge “z”" in summary["reasons"][-1]


@pytest.mark.parametrize(("positive_count", "expected_verdict"), [(208, "met"), (232, "missed")])
def test_rows_to_settle_gives_conclusive_verdict(positive_count, expected_verdict):
    targets = Targets(max_parity_gap=0.05)
    (target,) = evaluate_targets(
        measure_teams(a=(200, 400), b=(positive_count, 400)), targets, ["team"]
    )["targets"]
    assert target["verdict"] == "inconclusive"
    assert ("within" if expected_verdict == "met" else "outside") in target["reason"]

    def get_verdict(multiplier):
        evaluation = measure_teams(
            a=(200 * multiplier, 400 * multiplier),
            b=(positive_count * multiplier, 400 * multiplier),
        )
        return evaluate_targets(evaluation, targets, ["team"])["verdict"]

    multiplier = -(-target["rows_to_settle"] // 800)
    assert (get_verdict(multiplier // 2), get_verdict(multiplier)) == (
        "inconclusive",
        expected_verdict,
    )


def test_undefined_metric_has_reason():
    summary = evaluate_targets(
        measure_teams(a=(5, 10), b=(5, 10)), Targets(max_opportunity_gap=0.5), ["team"]
    )
    assert not summary["default_targets"]
    assert "needs the true outcomes" in summary["reasons"][0]


def test_verdict_is_inconclusive_when_group_is_not_explained():
    evaluation = measure_teams(a=(500, 1000), b=(500, 1000), c=(5, 10))
    evaluation["explanation_gap"] = {"value": 0.02, "low": 0.0, "high": 0.03}

    def get_verdict(groups):
        explained = evaluation | {"explanations": {"rows": 200, "groups": groups}}
        return evaluate_targets(explained, Targets(max_explanation_gap=0.05), ["team"])["verdict"]

    assert get_verdict(evaluation["groups"]) == "met"
    assert get_verdict(evaluation["groups"][:2]) == "inconclusive"


def test_empty_group_is_listed_in_single_column_table(scored_rows):
    logits, labels, sensitive = scored_rows
    expected = [("F", "a"), ("F", "z"), ("M", "z")]
    columns = measure_decisions(logits > 0, labels, sensitive, expected_groups=expected)["columns"]
    *present, absent = columns["band"]["groups"]
    assert [group["group"]["band"] for group in present] == ["a", "b", "c"]
    assert (absent["group"], absent["count"], absent["selection_rate"]) == ({"band": "z"}, 0, None)
    assert len(columns["sex"]["groups"]) == 2
