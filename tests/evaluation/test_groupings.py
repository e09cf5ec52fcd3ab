"""Groupings, reference groups and groups that are too small to constrain."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import evenhand
from evenhand.core.data.dataset import DatasetMetadata, Group
from evenhand.core.evaluation.decisions import measure_decisions
from evenhand.core.evaluation.verdict import evaluate_targets
from evenhand.core.exceptions import InputError
from evenhand.core.metrics.intervals import estimate_gap, estimate_ratio
from evenhand.core.metrics.rates import GroupRate
from evenhand.core.parameters.targets import Targets


def evaluate_counts(counts, *, min_group_rows=None, **settings):
    """Return the metrics of `counts`: by group key, the selected and the total row count."""
    targets, columns = Targets(**settings), ["race", "sex"][: len(next(iter(counts)))]
    keys = [key for key, (_, total) in counts.items() for _ in range(total)]
    decisions = np.concatenate([np.arange(total) < selected for selected, total in counts.values()])
    metadata = min_group_rows and DatasetMetadata.model_construct(
        sensitive=columns,
        min_group_rows=min_group_rows,
        groups=[
            Group(key=tuple(key), count=total, constrained=total >= min_group_rows)
            for key, (_, total) in counts.items()
        ],
    )
    sensitive = pd.DataFrame(map(tuple, keys), columns=columns)
    model = measure_decisions(
        decisions, None, sensitive, logits=decisions - 0.5, targets=targets, metadata=metadata
    )
    json.dumps(model, allow_nan=False)
    return {**evaluate_targets(model, targets, columns), "model": model}


@pytest.mark.parametrize(
    ("grouping", "expected"),
    [
        ("intersections", {"race sex": 0.4}),
        ("separate", {"race": 0.0, "sex": 0.1}),
        ("both", {"race sex": 0.4, "race": 0.0, "sex": 0.1}),
    ],
)
def test_headline_is_worst_over_targeted_groupings(grouping, expected):
    counts = {"aF": (700, 1000), "aM": (300, 1000), "bF": (400, 1000), "bM": (600, 1000)}
    metrics = evaluate_counts(counts, grouping=grouping, max_parity_gap=0.2)
    actual = {" ".join(t["columns"]): t["estimate"]["value"] for t in metrics["targets"]}
    assert actual == pytest.approx(expected)
    model = metrics["model"]
    (point,) = model["selection_curve"]
    for estimate in (model["parity_gap"], model["score_gap"], point["parity_gap"]):
        assert estimate["value"] == pytest.approx(max(expected.values()))
    assert (model["intersections"] or model)["parity_gap"]["value"] == pytest.approx(0.4)
    assert metrics["verdict"] == ("met" if grouping == "separate" else "missed")
    assert ("parity gap by sex is" in metrics["reasons"][-1]) == (grouping != "intersections")


@pytest.mark.parametrize(
    ("reference", "gap", "ratio"), [("a", 0.4, 1), ("b", 0.3, 0.4), ("c", 0.4, 1 / 3)]
)
def test_gaps_against_reference(reference, gap, ratio):
    counts = {"a": (200, 1000), "b": (500, 1000), "c": (600, 1000)}
    metrics = evaluate_counts(counts, reference_groups={"race": reference})
    assert [t["estimate"]["value"] for t in metrics["targets"]] == pytest.approx([gap, ratio])
    assert metrics["model"]["score_gap"]["value"] == pytest.approx(gap)
    assert all(target["reference"] == {"race": reference} for target in metrics["targets"])
    assert f"against “{reference}”" in metrics["reasons"][0]
    actual = [group["impact_ratio"]["value"] for group in metrics["model"]["groups"]]
    assert actual == pytest.approx([n / counts[reference][0] for n, _ in counts.values()])


def test_ratio_undefined_when_reference_selects_nobody():
    metrics = evaluate_counts({"a": (0, 50), "b": (20, 50)}, reference_groups={"race": "a"})
    assert "nobody in the reference group" in metrics["reasons"][1]


@pytest.mark.parametrize("reference", ["absent", "c"])
def test_reference_without_enough_people_is_rejected(reference):
    with pytest.raises(InputError, match=r"targets\.reference_groups"):
        evaluate_counts(
            {"a": (9, 50), "b": (20, 50), "c": (1, 3)}, reference_groups={"race": reference}
        )


@pytest.mark.parametrize("rates", [(0.4, 0.4, 0.4), (0.5, 0.3, 0.6)])
def test_reference_intervals_cover_true_values(rates):
    rng, totals = np.random.default_rng(0), np.array([400, 100, 60])
    gap, ratio = np.abs(np.subtract(rates, rates[0])).max(), min(rates) / rates[0]
    is_covered = []
    for _ in range(400):
        rate = GroupRate(rng.binomial(totals, rates), totals)
        estimates = [
            (estimate_gap(rate, reference=0), gap),
            (estimate_ratio(rate, reference=0), ratio),
        ]
        is_covered.append([each["low"] <= value <= each["high"] for each, value in estimates])
    assert np.mean(is_covered, axis=0).min() >= 0.93


def test_small_group_is_excluded_from_run_but_not_audit():
    counts = {"a": (9000, 10000), "b": (9000, 10000), "c": (1, 5), "d": (1, 2)}
    metrics = evaluate_counts(counts, min_group_rows=30)
    assert metrics["verdict"] == "met"
    assert metrics["model"]["parity_gap"]["value"] == metrics["model"]["score_gap"]["value"] == 0
    assert "leave out “c”, “d”" in metrics["reasons"][-1]
    groups = metrics["model"]["groups"]
    assert [group["excluded"] for group in groups] == [False, False, True, True]
    assert groups[2]["selection_rate"]["value"] == 0.2
    assert evaluate_counts(counts)["model"]["parity_gap"]["value"] == pytest.approx(0.7)


def test_excluded_group_does_not_hide_constant_decisions():
    counts = {"a": (500, 500), "b": (500, 500), "c": (0, 20)}
    assert evaluate_counts(counts, min_group_rows=30)["degenerate"] == "constant"


def test_column_with_one_constrained_group_is_inconclusive():
    counts = {"aF": (500, 1000), "aM": (500, 1000), "bF": (3, 6)}
    metrics = evaluate_counts(counts, min_group_rows=30, grouping="separate")
    assert metrics["verdict"] == "inconclusive"
    assert "fewer than two groups are large enough" in metrics["reasons"][0]


def test_model_audit_explains_each_grouping_against_its_reference():
    rng = np.random.default_rng(0)
    sensitive = pd.DataFrame({"race": rng.choice([*"abc"], 900), "sex": rng.choice([*"FM"], 900)})
    features = rng.normal(size=(900, 2))
    features[:, 0] *= sensitive["race"].map({"a": 0.3, "b": 1, "c": 2})
    labels = features.sum(axis=1) + rng.normal(size=900) > 0
    metrics = evenhand.audit(
        LogisticRegression().fit(features, labels),
        features,
        labels,
        sensitive_features=sensitive,
        sample_weight=rng.integers(3, size=900),
        max_score_gap=0.5,
        max_explanation_gap=0.3,
        grouping="separate",
        reference_groups={"race": "b"},
    ).metrics
    model = metrics["model"]
    assert model["weighted"] and model["rows"] < 700 and not metrics["study"]["rows_undecided"]
    a, b, c = np.array([group["importances"] for group in model["explanations"]["groups"]])
    expected = max(np.abs(other - b).sum() / (other + b).sum() * 2 for other in (a, c))
    assert model["explanation_gap"]["value"] == pytest.approx(expected)
    assert [
        (t["measure"], t["columns"], t["reference"], t["within"]) for t in metrics["targets"]
    ] == [
        ("score_gap", ["race"], {"race": "b"}, True),
        ("explanation_gap", ["race"], {"race": "b"}, False),
        ("score_gap", ["sex"], None, True),
        ("explanation_gap", ["sex"], None, True),
    ]
