import numpy as np
import pytest
import torch

from evenhand.core.evaluation.attributions import sample_shapley_encoded
from evenhand.core.metrics.attributions import compute_delta_fi, compute_group_means
from evenhand.core.metrics.geometry import measure_cluster_fractions
from evenhand.core.parameters.reconstruction import Rule
from evenhand.core.preprocessing.feature_matrix import build_feature_matrix
from evenhand.core.training.reconstruction import autoencoder
from evenhand.core.training.reconstruction.candidates import build_edit_set
from evenhand.core.training.reconstruction.drift import fit_clusterings
from evenhand.core.training.reconstruction.ranked_edits import RankedEdits
from evenhand.core.training.reconstruction.rules import resolve_column_rules


def build_points(study, features):
    return build_feature_matrix(features, study.encoder, study.train.dataset.features)


def measure_max_imbalance(study, model, method):
    """Return the largest deviation from 50% original row_indices in a test cluster, in points."""
    original = study.test.dataset.features
    points = build_points(study, original), build_points(study, model.reconstruct(original, method))
    results = measure_cluster_fractions(*points, seed=0)
    return 100 * max(abs(f - 0.5) for result in results for f in result["original_shares"])


def measure_gap(study, model, encoded):
    attributions = sample_shapley_encoded(
        model.classifier, encoded, study.train.encoded, 0
    ).attributions
    return compute_delta_fi(
        compute_group_means(np.abs(attributions), study.test.dataset.constrained_groups, 2)
    )


def test_max_drift_bounds_cluster_drift(make_study):
    """The groups differ in the columns that define the clusters, so a tight limit keeps the gap."""
    study = make_study(row_count=6000)
    limits = None, 0.2, 0.05
    unlimited, loose, tight = (
        study.fit(steps=150, batch_size=512, max_drift=limit, max_prediction_change=None)
        for limit in limits
    )
    assert measure_max_imbalance(study, unlimited, "feature_specific") > 6
    assert measure_max_imbalance(study, tight, "feature_specific") < 3
    assert measure_max_imbalance(study, tight, "baseline") < measure_max_imbalance(
        study, unlimited, "baseline"
    )
    before = measure_gap(study, tight, study.test.encoded)
    assert measure_gap(study, tight, tight.reconstruct_encoded(study.test.encoded)) < before
    assert measure_gap(study, loose, loose.reconstruct_encoded(study.test.encoded)) < 0.6 * before


@pytest.mark.parametrize("seed", range(3))
def test_calibration_does_not_offset_unapplied_edits(study, monkeypatch, seed):
    """Every edit has a positive initial score, but at β4 = 0 none lowers the loss."""
    monkeypatch.setattr(autoencoder, "INITIAL_EDIT_LOGIT", 3.0)
    model = study.fit(seed, steps=1, beta_4=0, max_drift=0.05, noise_margin=0)
    encoded = study.train.encoded
    assert (model.reconstruct_encoded(encoded).index != encoded.index).mean() < 0.001


def test_edited_clusters_match_clusters_of_edited_rows(study):
    encoder, features = study.encoder, study.train.dataset.features
    rules = resolve_column_rules({"years": Rule(follows="grade")}, study.train.dataset.metadata)
    primary_columns = [encoder.names.index(name) for name in ("age", "grade")]
    edits = build_edit_set(encoder, study.train, rules, primary_columns, max_values=2)
    clusterings = fit_clusterings(encoder, features, edits, 0.05, seed=0)
    edited_clusters, row_indices = (
        clusterings.assign_edited_clusters(edits).numpy(),
        np.arange(len(features)),
    )
    assert len(edits) == 4
    for edit in range(len(edits)):
        changed = edits.apply(features, encoder.names, row_indices, np.full(len(row_indices), edit))
        points = torch.as_tensor(build_points(study, changed))
        nearest = torch.cdist(points, clusterings.centres[:3, 0]).argmin(1).numpy()
        assert np.mean(edited_clusters[:, edit, 0] == nearest) > 0.999
        assert (nearest != clusterings.assign_clusters(clusterings.points)[:, 0].numpy()).any()


def test_ranked_edits_group_ties_and_accumulate_counts():
    scores = np.array([[1.0, 0], [0, 3], [9, 1], [5, 5]])
    feasible_mask = np.array([[True, True], [True, True], [False, True], [False, False]])
    ranking = RankedEdits.from_scores(scores, feasible_mask, slice(0, 2))
    assert (ranking.row_indices.tolist(), ranking.edit_indices.tolist()) == ([1, 0, 2], [1, 0, 1])
    assert ranking.prefix_lengths.tolist() == [0, 1, 3]
    assert ranking.compute_prefix_sums(np.array([1, 10, 100])).tolist() == [0, 1, 111]
    count_deltas = ranking.compute_count_deltas(
        np.array([[1], [2], [0]]), np.array([[0], [0], [0]]), bin_count=3
    )
    assert count_deltas.tolist() == [[0, 0, 0], [-1, 1, 0], [-2, 1, 1]]


@pytest.mark.filterwarnings("error")
def test_clusterings_with_few_distinct_rows(study):
    features = study.train.dataset.features.take(np.array([5, 6] * 50))
    edits = build_edit_set(study.encoder, study.train, {}, [0], max_values=2)
    clusterings = fit_clusterings(study.encoder, features, edits, 0.05, seed=0)
    counts = clusterings.count_points(clusterings.points)
    assert set(counts.tolist()) == {0, 50}
    assert (clusterings.compute_limits(counts) > 0).all()
