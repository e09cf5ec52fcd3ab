"""Each of Wang and Wu's equations against a value computed by hand."""

import math

import numpy as np
import pytest
import torch
from torch import tensor

from evenhand.core.columns.arrays import Features
from evenhand.core.evaluation.attributions import sample_shapley_encoded
from evenhand.core.nn.losses import compute_equal_loss
from evenhand.core.parameters.reconstruction import Rule
from evenhand.core.preprocessing.encoder import EncodedFeatures
from evenhand.core.tasks import BinaryTask
from evenhand.core.training.reconstruction import losses
from evenhand.core.training.reconstruction.autoencoder import compute_edit_probabilities
from evenhand.core.training.reconstruction.candidates import build_edit_set
from evenhand.core.training.reconstruction.expected_gradients import (
    compute_expected_gradients,
    shrink_group_importances,
)
from evenhand.core.training.reconstruction.frozen_models import FrozenNetwork
from evenhand.core.training.reconstruction.objective import (
    GradientAveragedEqualLoss,
    Objective,
    build_objective,
)
from evenhand.core.training.reconstruction.rules import resolve_column_rules

LATENTS = tensor([[[0.0], [1.0], [8.0], [10.0], [14.0]]])
LABELS = tensor([[1.0, 1, 1, 0, 0], [0, 0, 0, 1, 1]])


def test_autoencoder_loss():
    loss = losses.compute_autoencoder_loss(tensor([0.0, 1.0, 1.0]), tensor([0.0, 0.0, -0.5]))
    assert loss.tolist() == [0, 2, 2.25]


def test_feature_specific_loss_weights_increase_by_a1_and_decrease_by_a2():
    loss = losses.compute_feature_specific_loss(tensor([2.0, -3.0, 0.0]), tensor(5.0), tensor(0.5))
    assert loss.tolist() == [20, 4.5, 0]


def test_regularisation_loss():
    assert losses.compute_regularisation_loss(tensor([2.0, -3.0])).tolist() == [6, 12]


def test_prediction_loss():
    loss = losses.compute_prediction_loss(
        BinaryTask(), tensor([[math.log(3)]] * 2), tensor([[1.0], [0.0]])
    )
    assert loss.tolist() == pytest.approx([-math.log(0.75), -math.log(0.25)])


@pytest.mark.parametrize(("size", "expected"), [(2, [0.5, 12]), (3, [3, 12]), (99, [3, 12])])
def test_prototypes_average_latents_nearest_to_centroid(size, expected):
    assert losses.find_prototypes(LATENTS, LABELS, size).flatten().tolist() == expected


def test_prototype_loss():
    expected = (0.5**2 + 0.5**2 + 7.5**2 + 2**2 + 2**2) / 5
    assert losses.compute_prototype_loss(LATENTS, LABELS, 2).item() == pytest.approx(expected)


def test_prototype_loss_with_single_label():
    assert losses.compute_prototype_loss(LATENTS[:, :3], LABELS[:, :3], 3).item() == pytest.approx(
        38 / 3
    )


def test_edit_probabilities_are_softmax_over_feasible_edits_and_no_op():
    logits = tensor([[[2.0], [5.0], [9.0], [1.0]]]).log()
    blocks = tensor([[1.0, 0], [1, 0], [1, 0], [0, 1]])
    probabilities, entropy = compute_edit_probabilities(
        logits, tensor([[True], [True], [False], [True]]), blocks
    )
    assert probabilities.flatten().tolist() == pytest.approx([2 / 8, 5 / 8, 0, 1 / 2])
    expected = -sum(p * math.log(p) for p in (1 / 8, 2 / 8, 5 / 8, 1 / 2, 1 / 2))
    assert entropy.item() == pytest.approx(expected)


def make_objective():
    """Return two groups of one row. Edit 0 assigns column 0, and edit 1 both columns."""
    return Objective(
        edit_costs=tensor([[[1.0, 2.0], [3.0, 4.0]]]).double(),
        attribution_deltas=tensor([[-1.0, 0.5, 2.0], [1.0, 4.0, -1.0]]).double(),
        group_weights=2 * torch.eye(2).double(),
        importances=tensor([[3.0, 1.0], [1.0, 1.0]]).double(),
        assignment_to_edit=tensor([0, 1, 1]),
        assignment_to_bin=tensor([0, 1, 3]),
        assignment_to_column=tensor([[1.0, 0], [1, 0], [0, 1]]).double(),
        column_mask=tensor([[1.0, 0], [1, 1]]).double(),
        method_indices=tensor([0]),
        beta_4=tensor([1.0]),
    )


def test_expected_cost_and_equal_loss():
    probabilities = tensor([[[0.5, 0.0], [0.0, 0.25]]]).double()
    cost, importances = make_objective().compute_expectations(probabilities, torch.arange(2))
    assert cost.item() == (0.5 * 1 + 0.25 * 4) / 2
    assert importances.tolist() == [[[2.5, 1], [2, 0.75]]]
    loss = GradientAveragedEqualLoss(make_objective(), decay=0.9)(importances)
    assert loss.item() == (0.5**2 + 0.25**2) / 2 + (0.5 + 0.25) / 2


def test_frequency_deltas_and_drift_loss():
    probabilities, bin_indices = (
        tensor([[[0.5, 0.0], [0.0, 0.25]]]).double(),
        tensor([[1, 2], [0, 2]]),
    )
    deltas = make_objective().compute_frequency_deltas(probabilities, bin_indices, bin_count=4)
    assert deltas.tolist() == [[0.125, -0.125, -0.125, 0.125]]
    drift = losses.compute_drift_loss(deltas, tensor([0.5, 0.5, 0.75, 0.25]))
    assert drift.item() == pytest.approx(0.125**2 * (2 + 2 + 4 / 3 + 4))


def test_excess_drift_loss_is_zero_within_limit():
    assert losses.compute_excess_drift_loss(tensor([[0.9, -1.0, 1.5, -3.0]])).tolist() == [
        0.5**2 + 2**2
    ]


def compute_importances(logits):
    probabilities = compute_edit_probabilities(logits, tensor(True), torch.ones(2, 1).double())[0]
    return make_objective().compute_expectations(probabilities, torch.arange(2))[1]


@pytest.mark.parametrize(
    "loss", [compute_equal_loss, GradientAveragedEqualLoss(make_objective(), decay=0)]
)
def test_equal_loss_gradient_matches_finite_differences(loss):
    logits = tensor([[[0.3, -1.0], [0.8, -0.2]]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda s: loss(compute_importances(s)), logits)


def test_averaged_gradient_converges_to_exact_gradient():
    logits = tensor([[[0.3, -1.0], [0.8, -0.2]]], dtype=torch.float64, requires_grad=True)
    averaged_loss = GradientAveragedEqualLoss(make_objective(), decay=0.5)
    for _ in range(40):
        gradient = torch.autograd.grad(averaged_loss(compute_importances(logits)), logits)[0]
    expected = torch.autograd.grad(compute_equal_loss(compute_importances(logits)), logits)[0]
    assert expected.abs().min() > 0
    torch.testing.assert_close(gradient, expected)


def test_shrinkage_removes_only_insignificant_gaps():
    groups = np.repeat([0, 1, -1], 400)
    noise = np.tile([1.0, 3.0], 600)
    attributions = np.stack([noise + 0.05 * groups, noise + 2 * groups], 1)
    gaps = np.diff(shrink_group_importances(attributions, groups, margin=2), axis=0)[0]
    assert gaps == pytest.approx([0, 2], abs=0.01)
    shrunk = shrink_group_importances((noise + 0.15 * groups)[:, None], groups, margin=1)
    assert shrunk[0] == shrunk[1]


def test_expected_gradients_agree_with_captum(study, fitted):
    encoded, classifier = study.train.encoded, fitted.classifier
    actual = compute_expected_gradients(
        FrozenNetwork(classifier), encoded, seed=0
    ).attributions.numpy()
    expected = sample_shapley_encoded(
        classifier.predict_logits_float32, encoded, encoded, seed=0
    ).attributions
    assert np.abs(actual).mean(0) == pytest.approx(np.abs(expected).mean(0), rel=0.15)
    assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.93


def test_edit_cost_equals_loss_of_edited_row(study, fitted):
    encoder, train, classifier = study.encoder, study.train, fitted.classifier
    rules = resolve_column_rules({"pay": Rule(up=3, down=0.5)}, train.dataset.metadata)
    column = encoder.names.index("pay")
    edits = build_edit_set(encoder, train, rules, [column], max_values=1)
    parameters = study.make_parameters(
        beta_1=2, beta_3=3, beta_5=5, label_weight=1, reversal_cost=7
    )
    objective = build_objective(
        train,
        compute_expected_gradients(FrozenNetwork(classifier), train.encoded, seed=0),
        np.zeros((2, len(rules))),
        train.dataset.constrained_groups,
        edits,
        [*rules.values()],
        [("feature_specific", 1.0), ("baseline", 1.0)],
        parameters,
    )

    features, raw_value = train.dataset.features, edits.edits[0][0].raw_value
    edited = encoder.encode(Features(features.columns | {"pay": np.full(len(train), raw_value)}))
    deviation = (raw_value - features.columns["pay"]) / features.columns["pay"].std()
    after, before = classifier.predict_logits(edited), classifier.predict_logits(train.encoded)
    signs = 1 - 2 * train.dataset.labels
    prediction = np.logaddexp(0, signs * after) - np.logaddexp(0, signs * before)
    prediction += 7 * ((after > 0) != (before > 0))
    clipped = EncodedFeatures(train.encoded.index, train.encoded.value.copy())
    clipped.value[:, column] = clipped.value[:, column].clip(*encoder.columns[column].bounds)
    distance = np.square(encoder.to_dense(edited) - encoder.to_dense(clipped)).sum(1)
    shared = 2 * distance + 5 * prediction
    expected = [
        shared + 3 * np.where(deviation > 0, 3, 0.5) * deviation**2,
        shared + 3 * (abs(deviation) + deviation**2),
    ]
    assert objective.edit_costs[..., 0].numpy() == pytest.approx(np.array(expected), abs=1e-3)
