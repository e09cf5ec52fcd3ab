import json
import pickle

import numpy as np
import pytest
import torch

from evenhand.core.evaluation.attributions import sample_shapley_encoded
from evenhand.core.evaluation.changes import compute_change_mask, measure_unseen_pairs
from evenhand.core.exceptions import InputError
from evenhand.core.metrics.attributions import compute_delta_fi, compute_group_means
from evenhand.core.models.reconstruction import edit_applier
from evenhand.core.models.reconstruction.model import Reconstruction
from evenhand.core.parameters.reconstruction import METHODS
from evenhand.core.training.reconstruction import trainer
from evenhand.core.utils.bundle import Bundle


def reconstruct_bins(study, model, method="feature_specific"):
    return model.reconstruct_encoded(study.test.encoded, method).index


def measure_gap(study, model, encoded):
    attributions = sample_shapley_encoded(
        model.classifier.predict_logits_float32, encoded, study.train.encoded, 0
    ).attributions
    groups = study.test.dataset.constrained_groups
    return compute_delta_fi(compute_group_means(np.abs(attributions), groups, groups.max() + 1))


@pytest.mark.parametrize("group_count", [2, 3])
def test_both_methods_reduce_test_gap_and_preserve_decisions(make_study, group_count):
    study = make_study(row_count=3000, group_count=group_count)
    model, encoded = study.fit(steps=100), study.test.encoded
    before = measure_gap(study, model, encoded)
    for method in METHODS:
        reconstructed = model.reconstruct_encoded(encoded, method)
        assert measure_gap(study, model, reconstructed) < 0.7 * before
        decisions = [
            model.classifier.predict(batch).decisions for batch in (encoded, reconstructed)
        ]
        assert np.mean(decisions[0] == decisions[1]) > 0.9
        unseen = [
            measure_unseen_pairs(study.encoder, study.train.encoded, r)
            for r in (encoded, reconstructed)
        ]
        assert unseen[1] <= unseen[0]


@pytest.mark.parametrize(
    "overrides",
    [
        {"beta_1": 0},
        {"beta_2": 0},
        {"beta_3": 0},
        {"beta_4": 0},
        {"beta_5": 0},
        {"prototype_size": 2},
        {"drift_weight": 5},
    ],
    ids=str,
)
def test_each_loss_weight_changes_output_of_both_methods(study, fitted, overrides):
    other = study.fit(**overrides)
    for method in METHODS:
        assert (
            reconstruct_bins(study, other, method) != reconstruct_bins(study, fitted, method)
        ).any()


def test_sweep_member_equals_separate_fit(study, fitted):
    disabled, default, _ = study.sweep_beta_4([0, study.make_parameters().beta_4, 100])
    for method in METHODS:
        assert np.array_equal(
            reconstruct_bins(study, default, method), reconstruct_bins(study, fitted, method)
        )
        assert np.array_equal(reconstruct_bins(study, disabled, method), study.test.encoded.index)


def test_fit_is_seeded_and_leaves_global_rng_unchanged(study, fitted):
    state = torch.get_rng_state()
    assert np.array_equal(reconstruct_bins(study, study.fit()), reconstruct_bins(study, fitted))
    assert not np.array_equal(
        reconstruct_bins(study, study.fit(seed=1)), reconstruct_bins(study, fitted)
    )
    assert torch.equal(state, torch.get_rng_state())


def test_reconstruct_commutes_with_encode(study, fitted):
    for method in METHODS:
        actual = fitted.reconstruct_encoded(study.test.encoded, method)
        expected = study.encoder.encode(fitted.reconstruct(study.test.dataset.features, method))
        assert (actual.index != study.test.encoded.index).any()
        assert np.array_equal(actual.index, expected.index)
        assert np.array_equal(actual.value, expected.value)


def test_reconstruct_is_independent_of_batch_and_precision(study, fitted, monkeypatch):
    encoded, batched = study.test.encoded, reconstruct_bins(study, fitted)
    row_by_row = [
        fitted.reconstruct_encoded(encoded.take(slice(index, index + 1))).index
        for index in range(60)
    ]
    assert np.array_equal(np.vstack(row_by_row), batched[:60])
    assert len(fitted.reconstruct(study.test.dataset.features.take(slice(0)))) == 0
    monkeypatch.setattr(edit_applier, "CHUNK_SIZE", 100)
    monkeypatch.setattr(edit_applier, "FLOAT32_TOLERANCE", 1e6)  # All scores use float64.
    assert np.array_equal(reconstruct_bins(study, fitted), batched)


def round_trip_json(model):
    bundle = model.to_bundle()
    meta = json.loads(json.dumps(bundle.meta, allow_nan=False))
    return Reconstruction.from_bundle(Bundle(meta, bundle.arrays))


@pytest.mark.parametrize(
    "round_trip", [round_trip_json, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_serialised_model_gives_same_table(study, fitted, round_trip):
    features = study.test.dataset.features
    for method in METHODS:
        tables = (model.reconstruct(features, method) for model in (fitted, round_trip(fitted)))
        assert not compute_change_mask(*tables).any()


def test_bundle_contains_no_rows_or_rare_values(study, fitted):
    bundle = fitted.to_bundle()
    assert all(len(study.train) not in array.shape for array in bundle.arrays.values())
    assert not any(job in json.dumps(bundle.meta) for job in ("diver", "judge", "miner"))


def test_table_without_significant_gap_is_unchanged(study):
    model, features = round_trip_json(study.fit(noise_margin=1000)), study.test.dataset.features
    assert not compute_change_mask(features, model.reconstruct(features)).any()
    assert np.array_equal(reconstruct_bins(study, model), study.test.encoded.index)


def test_max_columns_limits_changed_columns(study):
    changed = reconstruct_bins(study, study.fit(max_columns=2)) != study.test.encoded.index
    assert 1 <= changed.any(0).sum() <= 2


def test_subsampling_preserves_small_groups(study, monkeypatch):
    for name, value in {"MAX_TABLE_SIZE": 0, "MIN_ROWS": 200, "MIN_GROUP_ROWS": 20}.items():
        monkeypatch.setattr(trainer, name, value)
    groups = study.train.dataset.groups
    imbalanced = study.train.take(
        np.r_[np.flatnonzero(groups == 0), np.flatnonzero(groups == 1)[:20]]
    )
    counts = np.bincount(trainer._subsample_rows(imbalanced, seed=0).dataset.groups)
    assert 150 < counts[0] < 250
    assert counts[1] == 20


@pytest.mark.parametrize("max_drift", [None, 0.05])
def test_training_step_does_not_synchronise_with_device(study, monkeypatch, max_drift):
    """A tensor on the meta device has no values, so reading one on the host would raise."""

    class TrainingFinished(Exception):
        pass

    def stop_training(network, inputs):
        assert inputs.bin_indices.is_meta
        raise TrainingFinished

    def train_on_meta_device(*arguments):
        monkeypatch.setattr("evenhand.core.nn.network.EnsembleNetwork.freeze_body", stop_training)
        # The fused optimiser has no kernel for that device.
        monkeypatch.setattr("evenhand.core.nn.optimisation.adam", lambda *_, **__: None)
        return train_autoencoder(*arguments[:-1], "meta")

    train_autoencoder = trainer.train_autoencoder
    monkeypatch.setattr(trainer, "train_autoencoder", train_on_meta_device)
    with pytest.raises(TrainingFinished):
        study.fit(steps=2, max_drift=max_drift)


def test_unknown_method_raises(study, fitted):
    with pytest.raises(InputError, match=r"no method 'l2'.*'baseline'"):
        fitted.reconstruct(study.test.dataset.features, "l2")
