"""The trained model: its outputs, its attributions, its storage and its reproducibility."""

import pickle
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_limits

from evenhand.core.models.classifier import FairModel
from evenhand.core.models.explainer import Explainer
from evenhand.core.parameters.decision import DecisionParameters
from evenhand.core.parameters.disentanglement import DisentanglementParameters
from evenhand.core.parameters.targets import Targets
from evenhand.core.preprocessing.encoder import EncodedFeatures
from evenhand.core.stages.classifier import select_model, train_step_one, train_step_two

SHORT_SCHEDULE = {"max_steps": 30}
EVERY_FEATURE = {
    "decision": {"selection_rate": 0.3, "monotone": {"merit": 1}},
    "parameters": SHORT_SCHEDULE,
    "max_parity_gap": 0.05,
    "max_explanation_gap": 0.1,
}


@pytest.fixture(scope="module")
def simulation(simulate):
    return simulate(5000, group_count=4)


@pytest.fixture(scope="module")
def model(simulation):
    return simulation.fit_model(**EVERY_FEATURE)


def compute_exact_shapley(predict_logits, row, background):
    """Return the Shapley values of one encoded `row`, as the mean over all column orders."""
    orders = list(permutations(range(row.index.shape[1])))
    values = np.zeros(len(orders[0]))
    for order in orders:
        index, value = background.index.copy(), background.value.copy()
        for column in order:
            values[column] -= predict_logits(EncodedFeatures(index, value)).mean()
            index[:, column], value[:, column] = row.index[0, column], row.value[0, column]
            values[column] += predict_logits(EncodedFeatures(index, value)).mean()
    return values / len(orders)


def test_additive_term_has_exact_shapley_values(simulation, model):
    rows, selected = simulation.encoded.take(slice(3)), model.selected
    network = Explainer(replace(selected, additive=None), model.background)

    def predict_additive_logits(encoded):
        return selected.predict_logits(encoded) - network.model.predict_logits(encoded)

    expected = [
        compute_exact_shapley(predict_additive_logits, rows.take([i]), model.background)
        for i in range(len(rows))
    ]
    assert np.abs(expected).max(0).min() > 0.01
    np.testing.assert_allclose(
        model.explainer.explain(rows) - network.explain(rows), expected, atol=1e-5
    )


def test_model_has_one_output_and_no_group_head(simulation, model):
    outputs = model.network.predict_outputs(simulation.encoded)
    teacher_outputs = outputs[model.blends[0].member_weights > 0]
    assert outputs.shape[2] == 2  # The unconstrained and the corrected logit, for four groups.
    np.testing.assert_allclose(teacher_outputs[..., 0], teacher_outputs[..., 1], atol=1e-5)
    stored = Explainer.from_bundle(model.explainer.to_bundle()).model
    assert stored.predict_outputs(simulation.encoded).shape == (3, len(simulation.fresh), 1)


def test_bundle_round_trip_preserves_every_candidate(simulation, model):
    stored = FairModel.from_bundle(model.to_bundle())
    assert stored.frontier.equals(model.frontier)
    for name in ("policy", "terms", "selection_reason", "is_certified"):
        assert getattr(stored, name) == getattr(model, name)
    for method in (FairModel.predict_candidate_logits, FairModel.predict_candidate_decisions):
        assert np.array_equal(method(stored, simulation.encoded), method(model, simulation.encoded))
    selected = Explainer.from_bundle(model.explainer.to_bundle()).model
    assert np.array_equal(*(m.predict(simulation.encoded) for m in (selected, model.selected)))


def test_stage_results_survive_pickling(simulate):
    simulation, targets, decision = simulate(300), Targets(), DecisionParameters()
    parameters = DisentanglementParameters(**SHORT_SCHEDULE)
    step_one = train_step_one(*simulation.splits, targets, decision, parameters, 0, "cpu")
    step_two = train_step_two(pickle.loads(pickle.dumps(step_one)), parameters, 0, "cpu")
    model = select_model(step_one, pickle.loads(pickle.dumps(step_two)), targets, decision, 0)
    assert model.frontier.equals(simulation.fit_model(parameters=SHORT_SCHEDULE).frontier)


def test_model_is_independent_of_thread_count(simulation):
    original_count, logits = torch.get_num_threads(), []
    try:
        for thread_count in (1, 3):
            torch.set_num_threads(thread_count)
            with threadpool_limits(thread_count):
                logits.append(
                    simulation.fit_model(**EVERY_FEATURE).selected.predict_logits(
                        simulation.encoded
                    )
                )
    finally:
        torch.set_num_threads(original_count)
    assert np.array_equal(*logits)


@pytest.mark.parametrize(
    "change",
    [
        {"lambda_rec": 1},
        {"lambda_1": 1},
        {"lambda_2": 1},
        {"lambda_3": 0.1},
        {"lambda_equal": 1},
        {"local_form": "norm"},
    ],
    ids=str,
)
def test_loss_parameter_changes_only_constrained_candidates(simulate, change):
    simulation, targets = simulate(1000), {"max_parity_gap": 0.05, "max_explanation_gap": 0.05}
    before, after = (
        simulation.fit_model(parameters=SHORT_SCHEDULE | changed, **targets)
        for changed in ({}, change)
    )
    differences = [
        np.subtract(
            *(
                m.predict_candidate_logits(simulation.encoded)[m.frontier["strength"] == strength]
                for m in (before, after)
            )
        )
        for strength in (0, 1)
    ]
    assert not differences[0].any()
    assert np.abs(differences[1]).max() > 1e-3
