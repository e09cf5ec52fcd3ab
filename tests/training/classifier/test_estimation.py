"""Step I: the estimates are out of fold."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from evenhand.core.constraints import build_constraints
from evenhand.core.parameters.disentanglement import DisentanglementParameters
from evenhand.core.parameters.targets import Targets
from evenhand.core.training.classifier import estimation, linear
from evenhand.core.training.classifier.folds import Folds
from evenhand.core.training.classifier.rate_constraints import build_rate_constraints


def fit_estimates(encoder, rows, folds, **parameters):
    constraints = build_constraints(Targets(max_parity_gap=0.05), ["team"])
    return estimation.fit_estimates(
        encoder,
        rows,
        folds,
        build_rate_constraints(constraints, rows.dataset),
        np.zeros(len(encoder.columns), int),
        DisentanglementParameters(**parameters),
        0,
        "cpu",
        rows.dataset.metadata.make_task(),
    )


@pytest.mark.parametrize("small_table", [0, 10**6], ids=["network", "additive"])
def test_member_ignores_labels_and_groups_of_its_fold(simulate, monkeypatch, small_table):
    encoder, rows, _ = simulate(3000).splits
    folds, dataset = Folds.from_rows(encoder, rows, rows, 3, seed=0), rows.dataset
    # All members share the selection of a prior and of a checkpoint. There is one prior here, and
    # too few rows change to move the checkpoint.
    for name in ("LABEL_PRIORS", "GROUP_PRIORS"):
        monkeypatch.setattr(linear, name, ((0.5, 0.5),))
    order, shuffled = np.arange(len(rows)), np.flatnonzero(folds.members == 0)[:60]
    order[shuffled] = np.roll(shuffled, 1)
    perturbed = replace(dataset.take(order), features=dataset.features)
    before, after = (
        fit_estimates(
            encoder, replace(rows, dataset=d), folds, small_table=small_table, max_steps=40
        )
        for d in (dataset, perturbed)
    )
    held_out, *trained = np.abs(after.logits - before.logits).mean(1)
    assert np.min(trained) > 0.02
    assert (held_out < np.min(trained, 0) / 20).all()


def test_estimates_approach_true_label_and_group_logits(simulate):
    encoder, rows, _ = simulate().splits
    folds = Folds.from_rows(encoder, rows, rows, 3, seed=0)
    estimates, dataset = fit_estimates(encoder, rows, folds, small_table=0), rows.dataset
    logits = folds.select_out_of_fold(estimates.logits)
    (outputs,) = estimates.group_outputs.values()
    assert roc_auc_score(dataset.labels, logits[:, 0]) > 0.85
    assert roc_auc_score(dataset.groups, np.diff(logits[:, outputs])[:, 0]) > 0.97


def add_noise_categories(table):
    rng = np.random.default_rng(len(table))
    return table.assign(
        postcode=[f"area {code}" for code in rng.integers(600, size=len(table))],
        employer=[f"firm {code}" for code in rng.integers(400, size=len(table))],
    )


def test_frontier_is_not_optimistic_with_many_categories(simulate):
    excess_accuracies, gaps = [], []
    for seed in range(4):
        simulation = simulate(transform=add_noise_categories, seed=seed)
        model = simulation.fit_model(max_parity_gap=0.03)
        true = simulation.measure_gaps(model.selected)
        assert {"postcode", "employer"} <= set(model.selected.encoder.names)
        excess_accuracies.append(
            model.frontier.query("chosen")["accuracy"].item() - true["accuracy"]
        )
        gaps.append(true["parity_gap"])
    assert np.mean(excess_accuracies) < 0.01
    assert np.mean(gaps) <= 0.03


def test_frontier_auc_is_chance_without_signal(simulate):
    model = simulate(3000, signal=0.0).fit_model(max_parity_gap=1.0)
    assert model.frontier["auc"].item() == pytest.approx(0.5, abs=0.035)
