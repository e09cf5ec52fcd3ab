"""The three Shapley samplers (NumPy, PyTorch and Captum), compared with exact values."""

import numpy as np
import pandas as pd
import pytest
import torch
from captum.attr import ShapleyValues

from evenhand.core.evaluation.attributions import (
    compute_captum_draw,
    sample_shapley_encoded,
)
from evenhand.core.evaluation.path_cache import PathCache
from evenhand.core.evaluation.shapley_sampling import MAX_LOGIT, compute_antithetic_draw
from evenhand.core.evaluation.value_functions import make_generic_value_function
from evenhand.core.models.explainer import make_synthetic_background
from evenhand.core.models.mlp import NetworkConfig
from evenhand.core.models.shapley import CHUNK_SIZE, compute_shapley_values
from evenhand.core.nn.coalitions import compute_path_logits, make_path_value_function
from evenhand.core.nn.layers import EnsembleRng
from evenhand.core.nn.network import EnsembleNetwork
from evenhand.core.nn.shapley import sample_shapley_values
from evenhand.core.preprocessing.encoder import EncodedFeatures


@pytest.fixture(scope="module")
def model_and_rows(make_rows):
    """Return a model with strong interactions, and its rows."""
    encoder, encoded = make_rows()
    network = EnsembleNetwork(encoder, NetworkConfig(), EnsembleRng([0]))
    for name, weight in network.named_parameters():
        weight.data *= 1 if "bias" in name else 4
    return network.to_model([1.0]), encoded


def compute_exact_values(model, encoded, baseline):
    """Return Captum's mean over every permutation of the columns."""

    def forward(index, value):
        rows = EncodedFeatures(index.int().numpy(), value.numpy())
        return torch.tensor(model.predict_logits(rows))

    def to_tensors(rows):
        return torch.tensor(rows.index).double(), torch.tensor(rows.value)

    mask = (torch.arange(4)[None],) * 2
    values = ShapleyValues(forward).attribute(
        to_tensors(encoded), to_tensors(baseline), feature_mask=mask
    )
    return values[0].numpy()


def test_pytorch_sampler_converges_to_exact_values(model_and_rows):
    model, encoded = model_and_rows
    rows, network = encoded.take(slice(1, 5)), EnsembleNetwork.from_model(model)
    exact = np.mean([compute_exact_values(model, rows, rows.take([i])) for i in range(4)], 0)
    coarse, fine = (sample_shapley_values(network, rows, 0, n)[0] for n in (2, 200_000))
    assert np.abs(fine - exact).max() < 0.01 < np.abs(coarse - exact).max()


def test_numpy_sampler_converges_to_exact_values(model_and_rows):
    model, encoded = model_and_rows
    rows = encoded.take(slice(1, 9))
    exact = compute_exact_values(model, rows, encoded.take([0]))
    coarse, fine = (
        compute_shapley_values(model, rows, encoded.take([0] * n), 0)[0] for n in (1, 2000)
    )
    assert np.abs(fine - exact).max() < 0.01 < np.abs(coarse - exact).max()


def test_captum_sampler_matches_exact_values_over_background(model_and_rows):
    model, encoded = model_and_rows
    background = encoded.take(slice(3))
    exact = np.mean(
        [compute_exact_values(model, encoded, background.take([i])) for i in range(3)], 0
    )
    samples = [
        sample_shapley_encoded(model.predict_logits, encoded, background, s).attributions
        for s in range(10)
    ]
    np.testing.assert_allclose(
        np.abs(np.mean(samples, 0)).mean(0), np.abs(exact).mean(0), rtol=0.08
    )


def test_attributions_sum_to_logit_minus_background_mean(model_and_rows):
    model, encoded = model_and_rows
    background = make_synthetic_background(encoded, seed=0)
    values = compute_shapley_values(model, encoded, background, seed=0)[0]
    expected = model.predict_logits(encoded) - model.predict_logits(background).mean()
    np.testing.assert_allclose(values.sum(1), expected, atol=1e-4)


def test_attributions_are_independent_of_other_rows(model_and_rows):
    model, encoded = model_and_rows
    background = make_synthetic_background(encoded, seed=0)
    batch = encoded.take(np.arange(CHUNK_SIZE + 3) % len(encoded))
    in_batch = compute_shapley_values(model, batch, background, seed=0)[:, -1:]
    alone = compute_shapley_values(model, batch.take([-1]), background, seed=0)
    np.testing.assert_allclose(in_batch, alone, atol=1e-5)


def test_synthetic_background_contains_no_training_value(model_and_rows):
    _, encoded = model_and_rows
    background = make_synthetic_background(encoded, seed=0)
    assert not np.isin(background.value[:, :3], encoded.value).any()
    np.testing.assert_allclose(background.value.std(0), encoded.value.std(0), atol=0.1)


def test_attributions_are_exact_for_additive_model_and_clipped(sample_frame_shapley):
    rows = pd.DataFrame({"x": [1.0, 2.0, 99.0], "job": ["a", "b", "a"]}, index=[7, 7, 3])
    background = pd.DataFrame({"x": [0.0], "job": ["a"]})
    state = torch.get_rng_state()
    values = sample_frame_shapley(
        lambda t: (2 * t.x + 3 * (t.job == "b")).to_numpy(), rows, background, 0
    )
    np.testing.assert_allclose(values, [[2, 0], [4, 3], [MAX_LOGIT, 0]], atol=1e-5)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("pass_values", [10_000, 100_000])
def test_value_functions_match_predictions_on_mixed_rows(make_rows, monkeypatch, pass_values):
    monkeypatch.setattr("evenhand.core.nn.coalitions.MAX_PASS_VALUES", pass_values)
    encoder, encoded = make_rows(600, missing_fraction=0.1)
    model = EnsembleNetwork(encoder, NetworkConfig(), EnsembleRng([1, 2])).to_model([30.0, 70.0])
    encoded.value[0] *= 1e300
    foreground, background = encoded.take(slice(300)), encoded.take(slice(300, 600))
    ranks = np.random.default_rng(0).permutation(len(encoder.columns))
    permutation, network = ranks.argsort().tolist(), EnsembleNetwork.from_model(model)
    path_logits = compute_path_logits(model, network, foreground, background, permutation)
    value_functions = (
        make_path_value_function(path_logits, permutation),
        make_generic_value_function(model.predict_logits, foreground, background),
    )
    with pytest.raises(ValueError, match="prefixes or suffixes"):
        value_functions[0](ranks[None] == 1)
    prefixes = ranks < np.arange(len(ranks))[:, None]
    for mask in np.vstack([prefixes, ~prefixes]):
        mixed = EncodedFeatures(
            np.where(mask, foreground.index, background.index),
            np.where(mask, foreground.value, background.value),
        )
        for value_function in value_functions:
            logits = value_function(np.stack([~mask, mask]))[1]
            np.testing.assert_allclose(logits, model.predict_logits(mixed), atol=1e-4)

    incremental, generic = (
        sample_shapley_encoded(m, foreground, background, seed=0).attributions
        for m in (model, model.predict_logits)
    )
    assert np.abs(generic).mean() > 0.005
    np.testing.assert_allclose(incremental, generic, atol=1e-4)


@pytest.mark.parametrize("edited_count", [0, 7])
def test_path_cache_keeps_attributions_of_edited_table(model_and_rows, edited_count):
    model, background = model_and_rows
    cache, indices = PathCache(), np.arange(40)
    sample_shapley_encoded(model, background.take(indices), background, 0, cache=cache)
    edited = background.take(indices + 50 * (indices < edited_count))
    actual = sample_shapley_encoded(model, edited, background, 0, cache=cache).attributions
    expected = sample_shapley_encoded(model, edited, background, 0).attributions
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("batch_size", [1, 3, 16])
def test_numpy_draw_equals_captum_draw(batch_size):
    weights = np.random.default_rng(0).normal(size=(5, 7))

    def compute_values(coalitions):
        assert len(coalitions) <= batch_size
        return np.sin(1 + coalitions @ weights).astype(np.float32)

    arguments = compute_values, [3, 0, 4, 2, 1], batch_size
    expected = compute_captum_draw(*arguments)
    np.testing.assert_allclose(compute_antithetic_draw(*arguments), expected, atol=1e-6)
