"""Each kind of limit holds on fresh rows, with the unconstrained model as the control.

A single fit may miss a limit by sampling error, which `TOLERANCE` allows for.
"""

import numpy as np
import pytest
from scipy.stats import ks_2samp
from sklearn.metrics import roc_auc_score

from evenhand.core.evaluation.attributions import sample_shapley_encoded
from evenhand.core.metrics.attributions import (
    compute_delta_fi,
    compute_explanation_gap,
    compute_group_means,
)

TOLERANCE = 0.02


@pytest.mark.parametrize(
    ("metric", "group_count"),
    [("parity_gap", 2), ("parity_gap", 4), ("opportunity_gap", 2), ("odds_gap", 2)],
)
def test_gap_limit_holds_on_fresh_rows(simulate, metric, group_count):
    simulation = simulate(group_count=group_count)
    model = simulation.fit_model(**{f"max_{metric}": 0.05})
    before, after = map(simulation.measure_gaps, (model.baseline, model.selected))
    assert model.has_feasible_candidate
    assert before[metric] > 0.15
    assert after[metric] < 0.05 + TOLERANCE
    assert after["accuracy"] > 0.72
    assert {"L_rec", "L_adv", "L_local", "L_y"} <= set(model.terms)


def test_mean_true_gap_is_near_and_within_limit(simulate):
    simulations = [simulate(4000, seed=seed) for seed in range(6)]
    gaps = [s.measure_gaps(s.fit_model(max_parity_gap=0.08).selected) for s in simulations]
    assert 0.04 < np.mean([gap["parity_gap"] for gap in gaps]) <= 0.08


def test_default_targets_raise_impact_ratio_of_rare_outcome(simulate):
    simulation = simulate(intercept=-3.0)
    model = simulation.fit_model()
    assert simulation.measure_gaps(model.baseline)["impact_ratio"] < 0.3
    assert simulation.measure_gaps(model.selected)["impact_ratio"] > 0.72
    assert not model.frontier.query("chosen")["collapsed"].item()


def test_score_gap_holds_at_every_threshold(simulate):
    simulation = simulate()
    model, team = simulation.fit_model(max_score_gap=0.05), simulation.fresh["team"]
    before, after = (m.predict_logits(simulation.encoded) for m in (model.baseline, model.selected))
    assert ks_2samp(before[team == 0], before[team == 1]).statistic > 0.3
    assert ks_2samp(after[team == 0], after[team == 1]).statistic < 0.05 + TOLERANCE
    assert roc_auc_score(simulation.fresh["label"], after) > 0.78


@pytest.mark.parametrize("parity_limit", [None, 0.05])
def test_explanation_limit_holds_under_captum_attributions(simulate, parity_limit):
    simulation, rows = simulate(), slice(4000)
    model = simulation.fit_model(max_explanation_gap=0.06, max_parity_gap=parity_limit)
    explained, background = simulation.encoded.take(rows), simulation.splits[1].encoded
    before, after = (
        compute_group_means(
            np.abs(
                sample_shapley_encoded(
                    candidate.predict_logits, explained, background, 0
                ).attributions
            ),
            simulation.fresh["team"].to_numpy()[rows],
            2,
        )
        for candidate in (model.baseline, model.selected)
    )
    baseline, selected = map(simulation.measure_gaps, (model.baseline, model.selected))
    assert compute_explanation_gap(before) > 0.12
    assert compute_explanation_gap(after) < 0.06 + TOLERANCE
    assert compute_delta_fi(after) < compute_delta_fi(before) / 2
    assert "L_Equal" in model.terms
    assert selected["parity_gap"] < (parity_limit or 1) + TOLERANCE
    assert selected["accuracy"] > baseline["accuracy"] - (0.08 if parity_limit else 0.04)


@pytest.mark.parametrize("grouping", ["separate", "intersections", "both"])
def test_grouping_limits_hold_for_two_columns(simulate, grouping):
    simulation = simulate(sensitive=("team", "region"))
    model = simulation.fit_model(max_parity_gap=0.08, grouping=grouping)
    column_sets = [["team"], ["region"], *[["team", "region"]] * (grouping != "separate")]
    for columns in column_sets:
        assert simulation.measure_gaps(model.baseline, columns)["parity_gap"] > 0.15
        assert simulation.measure_gaps(model.selected, columns)["parity_gap"] < 0.08 + TOLERANCE


def test_separate_grouping_leaves_intersections_unconstrained(simulate):
    simulation, columns = simulate(sensitive=("team", "region")), ("team", "region")
    model = simulation.fit_model(max_parity_gap=0.1, grouping="separate")
    assert simulation.measure_gaps(model.selected, columns)["parity_gap"] > 0.1 + TOLERANCE


def test_reference_group_limits_only_differences_from_it(simulate):
    simulation = simulate(group_count=3)
    model = simulation.fit_model(max_parity_gap=0.1, reference_groups={"team": "1"})
    decisions = simulation.predict_decisions(model.selected)
    rates = np.array([decisions[simulation.fresh["team"] == team].mean() for team in range(3)])
    assert np.abs(rates - rates[1]).max() < 0.1 + TOLERANCE < np.ptp(rates)


@pytest.mark.parametrize(("reference", "is_corrected"), [("0", False), ("1", True)])
def test_impact_ratio_ignores_groups_above_reference(simulate, reference, is_corrected):
    simulation = simulate()
    model = simulation.fit_model(min_impact_ratio=0.8, reference_groups={"team": reference})
    assert (simulation.measure_gaps(model.selected)["impact_ratio"] > 0.77) == is_corrected
    assert (len(model.frontier) > 1) == is_corrected


def add_weights(table):
    return table.assign(weight=1 + 4 * table["label"] * (1 - table["team"]))


def repeat_weighted_rows(table):
    return table.loc[table.index.repeat(add_weights(table)["weight"])].reset_index(drop=True)


def test_weights_match_repeated_rows(simulate):
    repeated = simulate(transform=repeat_weighted_rows)
    figures = []
    for simulation in (repeated, simulate(transform=add_weights), simulate()):
        model = simulation.fit_model(max_parity_gap=0.05).selected
        decisions = model.predict(simulation.encode_table(repeated.fresh)).decisions
        rates = repeated.fresh.assign(decision=decisions).groupby("team")["decision"].mean()
        figures.append(np.r_[rates, np.mean(decisions == repeated.fresh["label"])])
    expected, weighted, unweighted = figures
    np.testing.assert_allclose(weighted, expected, atol=0.035)
    assert abs(weighted[0] - weighted[1]) < 0.05 + TOLERANCE
    assert np.abs(unweighted - expected).max() > 0.1


def test_weight_scale_does_not_change_model(simulate):
    first, second = (
        simulate(
            2000, transform=lambda table, s=scale: add_weights(table).eval(f"weight = weight * {s}")
        )
        for scale in (1, 1024)
    )
    logits = [
        s.fit_model(max_parity_gap=0.05).selected.predict_logits(s.encoded) for s in (first, second)
    ]
    np.testing.assert_allclose(*logits, atol=1e-3)


def add_unpredictable_region(table):
    return table.assign(region=np.random.default_rng(1).integers(6, size=len(table)))


@pytest.mark.parametrize("seed", range(2))
def test_unpredictable_intersections_keep_ranking(simulate, seed):
    models = []
    for sensitive in (("team",), ("team", "region")):
        simulation = simulate(
            3000, sensitive=sensitive, transform=add_unpredictable_region, seed=seed
        )
        models.append(simulation.fit_model(max_parity_gap=0.1))
    one_column, intersections = (m.frontier.query("chosen")["auc"].item() for m in models)
    assert intersections > one_column - 0.06
    # The weakest correction is a small step from the unconstrained model.
    assert models[1].frontier["auc"][1] > models[1].frontier["auc"][0] - 0.01
