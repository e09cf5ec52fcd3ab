"""The recommendation, the policy and the certificate, for each state of a run or an audit."""

import copy

import numpy as np
import pandas as pd
import pytest

from evenhand.core.evaluation.decisions import measure_decisions
from evenhand.core.evaluation.verdict import evaluate_targets
from evenhand.core.parameters.targets import Targets
from evenhand.core.reporting.figures import draw_figures
from evenhand.core.reporting.html import render_report
from evenhand.core.reporting.recommendation import recommend_action
from evenhand.core.reporting.summary import format_summary

POLICY = {
    "objective": "accuracy",
    "costs": [1.0, 1.0],
    "threshold": 0.5,
    "selection_rate": None,
    "automatic": False,
}


def make_estimate(value, half_width=0.01):
    return {"value": value, "low": value - half_width, "high": value + half_width}


def measure_teams(sizes, rates, error_period):
    """Evaluate decisions with these selection `rates`, of which one in `error_period` is wrong."""
    decisions = np.concatenate(
        [np.arange(n) < round(n * r) for n, r in zip(sizes, rates, strict=True)]
    )
    labels = decisions ^ (np.arange(len(decisions)) % error_period == 0)
    sensitive = pd.DataFrame({"team": np.repeat(list("abc")[: len(sizes)], sizes)})
    return measure_decisions(decisions, labels, sensitive) | {"auc": make_estimate(0.9)}


@pytest.fixture
def make_run(metrics):
    """Return a function that builds a run's metrics, of accuracy 80% against 90% unconstrained."""

    def build_run(sizes, rates, *, chosen=1, qualifying=(1, 2), error_period=5, **overrides):
        model = measure_teams(sizes, rates, error_period)
        candidates = [
            metrics["selection"]["candidates"][0]
            | {"chosen": index == chosen, "qualifies": index in qualifying}
            | {"choice": {"parity_gap": 0.01 if index in qualifying else 0.2}}
            for index in range(3)
        ]
        run = metrics | evaluate_targets(
            model, Targets(max_parity_gap=0.05), ["team"], objective="accuracy"
        )
        run = copy.deepcopy(run) | {
            "model": model,
            "baseline": measure_teams(sizes, np.linspace(0.3, 0.6, len(sizes)), 10),
        }
        run["policy"] = dict(POLICY)
        run["study"] |= {"sensitive": ["team"], "unconstrained_groups": []}
        run["selection"] |= {"candidates": candidates, "qualified": bool(qualifying)}
        for key, value in overrides.items():
            run[key] = (run[key] or {}) | value
        return run

    return build_run


def format_outputs(metrics):
    return " ".join(format_summary(metrics).split()), render_report(metrics, {})


LARGE, MEDIUM, SMALL = (20_000, 20_000), (5000, 5000), (250, 250)
CERTIFIED, UNCERTIFIED = ({"confidence": 0.95, "certified": flag} for flag in (True, False))


@pytest.mark.parametrize(
    ("sizes", "rates", "options", "expected"),
    [
        (LARGE, (0.4, 0.4), {}, "Use this model. The targets cost 10.0 points of accuracy (90.0%"),
        (LARGE, (0.4, 0.4), {"chosen": 0}, "Use this model. The unconstrained model already meets"),
        (LARGE, (0.4, 0.4), {"error_period": 20}, "Use this model. The targets cost no accuracy"),
        (MEDIUM, (0.4, 0.44), {}, "Train again with --confidence 0.95 (targets.confidence)."),
        (MEDIUM, (0.4, 0.44), {"selection": CERTIFIED}, "Use this model: its targets are certif"),
        (SMALL, (0.4, 0.4), {"selection": UNCERTIFIED}, "Add rows or loosen the targets, as these"),
        (LARGE, (0.4, 0.4), {"selection": UNCERTIFIED}, "Add rows or loosen the targets if you"),
        (SMALL, (0.4, 0.4), {}, "Collect about 1,000 more test rows"),
        (SMALL, (0.4, 0.44), {}, "Use this model with care, and claim only what these rows"),
        (SMALL, (0.4, 0.48), {}, "Add rows before relying on this model. The parity gap came"),
        (
            (*LARGE, 20),
            (0.4, 0.4, 0.4),
            {},
            "Merge small groups with data.merge. There are too few",
        ),
        ((100, 3), (0.4, 0.4), {}, "Add rows, or merge small groups"),
        (LARGE, (0.3, 0.5), {}, "Do not use this model yet."),
        (LARGE, (0.3, 0.5), {"qualifying": ()}, "Loosen the targets or add columns"),
        (LARGE, (0.3, 0.5), {"qualifying": (2,)}, "Train again with --candidate 2"),
        (LARGE, (0, 0), {}, "Loosen the targets, and do not use this model."),
        (LARGE, (0, 0), {"baseline": {"constant": True}}, "Choose a selection rate"),
        (LARGE, (0, 0), {"baseline": {"auc": make_estimate(0.505)}}, "Do not use this model. On"),
    ],
)
def test_recommendation_matches_state_of_run(make_run, sizes, rates, options, expected):
    run = make_run(sizes, rates, **options)
    assert recommend_action(run).startswith(expected)
    summary, page = format_outputs(run)
    assert summary.endswith(f"Recommendation: {recommend_action(run)}")
    assert summary.count("Recommendation:") == page.count("Recommendation:") == 1


@pytest.mark.parametrize("chosen", [0, 1])
def test_inconclusive_recommendation_names_kept_unconstrained_model(make_run, chosen):
    text = recommend_action(make_run(SMALL, (0.4, 0.4), chosen=chosen, qualifying=(0, 1)))
    assert ("unconstrained model is already within the targets" in text) == (chosen == 0)


@pytest.mark.parametrize("seed", range(12))
def test_recommended_limit_is_met_and_use_needs_met_verdict(make_run, seed):
    rng = np.random.default_rng(seed)
    sizes = np.round(10 ** rng.uniform(2, 4.3) * np.ones(2)).astype(int)
    run = make_run(sizes, 0.4 + rng.uniform(0, 0.08, 2))
    text = recommend_action(run)
    assert text.startswith("Use this model.") == (run["verdict"] == "met")
    if run["verdict"] == "inconclusive":
        limit = float(text.split("at most ")[1].split()[0].rstrip("."))
        verdicts = [
            evaluate_targets(run["model"], Targets(max_parity_gap=each), ["team"])["verdict"]
            for each in (limit, limit - 0.001)
        ]
        assert verdicts == ["met", "inconclusive"]


@pytest.mark.parametrize(
    ("sizes", "rates", "has_alert"),
    [
        (LARGE, (0.4, 0.4), False),
        (SMALL, (0.4, 0.42), False),
        (SMALL, (0.4, 0.48), True),
        (LARGE, (0.3, 0.5), True),
    ],
)
def test_unqualified_alert_needs_failed_target(make_run, sizes, rates, has_alert):
    summary, page = format_outputs(make_run(sizes, rates, qualifying=()))
    assert summary.startswith("No candidate qualified." if has_alert else "Verdict:")
    assert ("No candidate qualified" in page) == has_alert


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ({}, "a probability above 0.5 gets the favourable decision, which aims at accuracy."),
        (
            {"objective": "cost", "costs": [5000, 1], "threshold": 5000 / 5001},
            "a probability above 0.9998 gets the favourable decision, which aims at the lowest "
            "cost when favouring someone wrongly costs 5,000 and refusing someone wrongly costs 1.",
        ),
        (
            {"objective": "selection_rate", "selection_rate": 0.3, "threshold": 0.41},
            "the 30% with the highest scores get the favourable decision, which takes a "
            "probability above 0.41.",
        ),
        (
            {"objective": "selection_rate", "selection_rate": 0.035, "automatic": True},
            "one outcome is so rare that",
        ),
    ],
)
def test_policy_decides_wording_and_comparisons(make_run, policy, expected):
    model = {"beats_majority": False, "expected_cost": make_estimate(0.25)}
    run = make_run(LARGE, (0.4, 0.4), policy=policy, model=model)
    for text in format_outputs(run):
        assert f"Decision policy: {expected}" in text
        assert "80.0% and AUC 0.900" in text
        assert ("majority rule" in text) == (not policy)
        assert ("Expected cost" in text) == (policy.get("objective") == "cost")


@pytest.mark.parametrize(
    ("options", "expected", "unexpected"),
    [
        ({}, "whom training never saw. Figures are not weighted.", "are certified"),
        ({"model": {"weighted": True}}, "Figures are weighted", "not weighted"),
        ({"selection": CERTIFIED}, "are certified at 95% confidence", "cannot certify"),
        ({"selection": UNCERTIFIED}, "These rows cannot certify the targets", "are certified"),
        (
            {"cross_validation": {"folds": 5, "rows": 500, "test_rows": 100}},
            "Judged on all 500 people by 5-fold cross-validation",
            "more test rows",
        ),
    ],
)
def test_outputs_state_source_of_figures(make_run, options, expected, unexpected):
    for text in format_outputs(make_run(SMALL, (0.4, 0.4), **options)):
        assert expected in text
        assert unexpected not in text


def test_frontier_figure_shows_out_of_fold_values_and_indices(metrics):
    candidates = metrics["selection"]["candidates"]
    accuracy_axes, auc_axes, *_ = draw_figures(metrics)["frontier"].axes
    for axes, key in ((accuracy_axes, "accuracy"), (auc_axes, "auc")):
        points = [(each["choice"]["parity_gap"], each["choice"][key]) for each in candidates]
        assert axes.lines[0].get_xydata() == pytest.approx(np.array(points))
        labels = {int(text.get_text()): text.xy for text in axes.texts}
        assert all(points[index] == point for index, point in labels.items())
        assert any(candidates[index]["chosen"] for index in labels)
