from dataclasses import replace
from math import log, sqrt

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeRegressor

from evenhand import FairRepresentation
from evenhand.core.metrics.probes import measure_leakage
from evenhand.core.models.representation import Representation, VectorQuantiser
from evenhand.core.nn.layers import EnsembleRng, Inputs
from evenhand.core.parameters.representation import RepresentationParameters
from evenhand.core.stages.representation import learn_representation
from evenhand.core.training.representation.fitting import train_representation
from evenhand.core.training.representation.network import RepresentationNetwork
from evenhand.core.training.representation.quantiser import compute_certified_gap, merge_clusters
from evenhand.hooks.configuration import load_parameters

SHORT_SCHEDULE = RepresentationParameters(max_steps=200)


def probe_leakage(transform, train, test):
    train_values, test_values = (transform(rows.dataset.features) for rows in (train, test))
    leakage = measure_leakage(
        train_values, train.dataset.groups, test_values, test.dataset.groups, seed=0
    )
    return leakage["auc"]["value"]


def test_representation_conceals_group_and_preserves_label(make_study):
    encoder, train, _, test = make_study()
    model = train_representation(train.dataset, SHORT_SCHEDULE.replace(cells=None), seed=0)
    label_auc = roc_auc_score(test.dataset.labels, model.transform(test.dataset.features)[:, 0])
    assert probe_leakage(lambda features: encoder.encode(features).value, train, test) > 0.95
    assert probe_leakage(model.transform, train, test) < 0.6
    assert max(label_auc, 1 - label_auc) > 0.72


@pytest.mark.parametrize("has_labels", [True, False])
def test_certified_gap_bounds_worst_downstream_model(make_study, has_labels):
    _, train, _, test = make_study()
    dataset = train.dataset if has_labels else replace(train.dataset, labels=None)
    model = train_representation(dataset, SHORT_SCHEDULE.replace(cells=8), seed=0)
    latents = Representation.from_bundle(model.to_bundle()).transform(test.dataset.features)
    clusters = np.unique(latents, axis=0, return_inverse=True)[1]
    first, second = (np.bincount(clusters[test.dataset.groups == g], minlength=8) for g in (0, 1))
    max_gap = np.maximum(first / first.sum() - second / second.sum(), 0).sum()
    assert clusters.max() == 7
    assert max_gap <= model.certified_gap < 0.35


def test_certificate_rows_do_not_affect_fitted_transform(make_study):
    _, train, _, test = make_study(2000)
    parameters, dataset = SHORT_SCHEDULE.replace(max_steps=5), train.dataset
    reference = train_representation(dataset, parameters, seed=0)
    changes = []
    for row in range(12):
        groups = dataset.groups.copy()
        merit = dataset.features.columns["merit"].copy()
        groups[row], merit[row] = 1 - groups[row], merit[row] + 0.5
        features = replace(dataset.features, columns=dataset.features.columns | {"merit": merit})
        perturbed = train_representation(
            replace(dataset, groups=groups, features=features), parameters, 0
        )
        is_unchanged = np.array_equal(
            *(m.transform(test.dataset.features) for m in (reference, perturbed))
        )
        changes.append((not is_unchanged, perturbed.certified_gap != reference.certified_gap))
    assert (False, True) in changes
    assert any(transform_changed for transform_changed, _ in changes)


def test_certified_gap_is_total_variation_plus_mcdiarmid_term():
    clusters, groups = (
        np.repeat([0, 1, 0, 1, 0], [60, 40, 100, 100, 7]),
        np.repeat([0, 1, -1], [100, 200, 7]),
    )
    assert compute_certified_gap(clusters, groups, 2) == pytest.approx(
        0.1 + sqrt(log(20) / 2 * 0.015)
    )
    assert compute_certified_gap(clusters, groups, 3) == 1.0


@pytest.mark.parametrize(("group_count", "cluster_count"), [(2, 2), (2, 32), (6, 8)])
def test_certified_gap_covers_true_total_variation(group_count, cluster_count):
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet(np.full(cluster_count, 20), group_count)
    true_gap = np.abs(probabilities[:, None] - probabilities).sum(-1).max() / 2
    group_of_row = np.repeat(np.arange(group_count), 1000)
    bounds = [
        compute_certified_gap(
            np.concatenate([rng.choice(cluster_count, 1000, p=p) for p in probabilities]),
            group_of_row,
            group_count,
        )
        for _ in range(300)
    ]
    assert np.mean(np.array(bounds) >= true_gap) >= 0.95
    assert np.mean(bounds) < true_gap + 0.15


def test_group_balance_weight_merges_clusters_of_different_groups():
    centroids = np.array([[0.0], [0.1], [0.5], [0.6]])
    quantiser = VectorQuantiser(centroids, np.arange(4), centroids)
    soft_group_counts = np.repeat(np.eye(2), 2, axis=0) + 0.1
    by_distance, balanced = (merge_clusters(quantiser, soft_group_counts, 2, w) for w in (0, 5))
    assert by_distance.centroid_to_cluster.tolist() == [0, 0, 1, 1]
    assert balanced.centroid_to_cluster.tolist() == [0, 1, 1, 0]


def test_certified_gap_with_weights_uses_weighted_frequencies_and_kish_sizes():
    clusters, groups = np.tile([0, 1], 200), np.repeat([0, 1], 200)
    weights = np.where((groups == 0) & (clusters == 0), 3.0, 1.0)
    assert compute_certified_gap(clusters, groups, 2, weights=weights) == pytest.approx(
        0.25 + sqrt(log(20) / 2 * (1 / 160 + 1 / 200))
    )


def train_from_configuration(dataset, cells=None, max_steps=150, **overrides):
    """Train as a run does, with `overrides` of the block that conf/base/parameters.yml lists."""
    parameters = load_parameters("compas", {"disentanglement": overrides})
    representation = parameters.representation.replace(cells=cells, max_steps=max_steps)
    return learn_representation(
        dataset, parameters.encoding, representation, 0, "cpu", parameters.disentanglement
    )


@pytest.mark.parametrize("cells", [None, 32])
def test_configured_lambda_1_lowers_leakage(make_study, cells):
    _, train, _, test = make_study()
    without, default = (
        probe_leakage(train_from_configuration(train.dataset, cells, **o).transform, train, test)
        for o in ({"lambda_1": 0}, {})
    )
    assert without > default + 0.1


def test_every_configured_weight_changes_representation(make_study):
    _, train, _, test = make_study(2000)
    overrides = [{}, {"lambda_rec": 1}, {"lambda_2": 1}, {"lambda_3": 0.1}, {"neighbours": 16}]
    reference, *changed = (
        train_from_configuration(train.dataset, 32, 10, **o).transform(test.dataset.features)
        for o in overrides
    )
    assert not any(np.allclose(reference, latents, atol=1e-4) for latents in changed)


def make_table(row_count=3000):
    """Return columns of which `role` nearly gives the group away, and the groups."""
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=row_count)
    role = np.where(rng.random(row_count) < 0.9, groups, 1 - groups).astype(str)
    numbers = pd.DataFrame(rng.normal(size=(row_count, 4)), columns=[*"abcd"])
    return numbers.assign(role="role " + pd.Series(role)), groups


def test_unlabelled_output_keeps_neutral_columns_and_ignores_discrete_proxy():
    X, groups = make_table()
    model = FairRepresentation(representation={"max_steps": 100}).fit(X, sensitive_features=groups)
    latents = model.transform(X)
    assert np.array_equal(latents, model.transform(X.assign(role=X["role"][::-1].to_numpy())))
    correlations = np.corrcoef(latents.T, X[[*"abcd"]].T)[:4, 4:]
    assert (np.abs(correlations).max(0) > 0.9).all()


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_first_dimensions_predict_label_of_any_task(task):
    X, groups = make_table()
    signal = X["a"] - X["b"]
    y = np.digitize(signal, [-1, 1]) if task == "multiclass" else 1000 * signal
    model = FairRepresentation(representation={"max_steps": 100})
    latents = model.fit_transform(X, y, sensitive_features=groups)
    assert latents.shape == (3000, 4)
    tree = DecisionTreeRegressor(min_samples_leaf=20).fit(latents[:, :2], y)
    assert tree.score(latents[:, :2], y) > 0.75


def test_sample_weights_decide_which_column_is_screened():
    X, groups = make_table()
    is_typical = X["role"] == "role " + pd.Series(groups).astype(str)
    model = FairRepresentation(representation={"max_steps": 5, "resolution": 0})
    # These weights make `role` independent of the group.
    model.fit(X[["a", "role"]], sensitive_features=groups, sample_weight=np.where(is_typical, 1, 9))
    rows = pd.DataFrame({"a": 0.0, "role": ["role 0", "role 1"]})
    assert not np.allclose(*model.transform(rows))
    assert np.allclose(*model.fit(X[["a", "role"]], sensitive_features=groups).transform(rows))


@pytest.mark.parametrize("has_label", [True, False])
def test_stored_model_matches_trained_network(make_study, has_label):
    encoder, train, _, _ = make_study(2000)
    label_masks = np.array([[has_label, False, False], [False] * 3])
    network = RepresentationNetwork(
        encoder, np.ones((2, 4), bool), label_masks, np.arange(4), 1, EnsembleRng([0, 1])
    )
    inputs = Inputs.from_encoded(train.encoded)
    network.freeze(inputs)
    stored = network.to_model().predict_member_latents(train.encoded)
    np.testing.assert_allclose(stored, network(inputs), atol=1e-4)
