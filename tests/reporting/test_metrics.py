import json
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.decomposition import PCA

from evenhand.core.columns.arrays import Categories, Features
from evenhand.core.evaluation.changes import compute_change_mask
from evenhand.core.evaluation.embeddings import compute_embeddings, compute_pca_embedding
from evenhand.core.exceptions import InputError
from evenhand.core.parameters.evaluation import EvaluationParameters
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.reporting.figures import draw_figures
from evenhand.core.reporting.html import render_report


def test_metrics_are_strict_json_with_ordered_intervals(metrics):
    assert json.loads(json.dumps(metrics, allow_nan=False)) == metrics
    for evaluation in (metrics["model"], metrics["baseline"]):
        for name in (
            "accuracy",
            "parity_gap",
            "opportunity_gap",
            "impact_ratio",
            "explanation_gap",
        ):
            assert evaluation[name]["low"] <= evaluation[name]["value"] <= evaluation[name]["high"]
        assert evaluation["groups"][0]["group"] == {"team": "$x$", "sex": "F"}
    assert "person-" not in json.dumps(metrics)


def test_metrics_match_predictions_on_test_rows(study, metrics):
    test, model, reconstruction = (study[0][name] for name in ("test", "model", "reconstruction"))
    reconstructed = reconstruction.reconstruct(test.dataset.features)
    classifier = reconstruction.classifier
    for evaluation, logits in [
        (metrics["model"], model.selected.predict_logits(test.encoded)),
        (metrics["baseline"], model.baseline.predict_logits(test.encoded)),
        (metrics["reconstruction"]["original"], classifier.predict_logits(test.encoded)),
        (
            metrics["reconstruction"]["feature_specific"],
            classifier.predict_logits(classifier.encoder.encode(reconstructed)),
        ),
    ]:
        assert evaluation["accuracy"]["value"] == np.mean((logits > 0) == test.dataset.labels)
    changes = metrics["reconstruction"]["feature_specific"]["changes"]
    first_group_mask = compute_change_mask(test.dataset.features, reconstructed)[
        test.dataset.groups == 0
    ]
    assert changes["groups"][0]["share"] == pytest.approx(first_group_mask.mean())
    assert metrics["proxies"][0]["column"] == "$\\pay$"


def test_run_detects_proxy_that_encoder_discards(study, evaluate):
    """The encoder was fitted on other values of `job`, so it maps all of these to one bin."""

    def replace_job(encoded_dataset):
        codes = 6 * (encoded_dataset.dataset.groups + 1) + np.arange(len(encoded_dataset)) % 6
        job = Categories(codes, [f"job {code}" for code in range(60)])
        features = Features(encoded_dataset.dataset.features.columns | {"job": job})
        return EncodedDataset(
            replace(encoded_dataset.dataset, features=features), encoded_dataset.encoded
        )

    arguments, train = study
    metrics = evaluate(train=replace_job(train), test=replace_job(arguments["test"]))
    assert metrics["proxies"][0]["column"] == "job"
    assert metrics["proxies"][0]["auc"]["value"] > 0.95
    assert metrics["leakage"]["columns"]["auc"]["value"] > 0.95


def test_candidates_separate_selection_and_test_metrics(study, metrics):
    frontier, candidates = study[0]["model"].frontier, metrics["selection"]["candidates"]
    assert [candidate["choice"]["parity_gap"] for candidate in candidates] == frontier[
        "parity_gap"
    ].tolist()
    (chosen,) = (candidate for candidate in candidates if candidate["chosen"])
    assert chosen["test"]["parity_gap"] == metrics["model"]["parity_gap"]["value"]
    assert chosen["test"]["parity_gap"] != chosen["choice"]["parity_gap"]


def test_group_below_minimum_size_has_only_count(metrics, embeddings):
    tiny = [group for group in metrics["model"]["groups"] if group["group"]["team"] == "tiny"]
    assert [group["selection_rate"] for group in tiny] == [None, None]
    other_sections = [
        metrics["change"],
        metrics["reconstruction"],
        metrics["model"]["explanations"],
    ]
    assert "tiny" not in json.dumps(other_sections) + embeddings.to_csv()
    assert metrics["verdict"] != "met"


def test_metrics_are_independent_of_thread_count(evaluate, metrics):
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2 if thread_count == 1 else 1)
    try:
        assert evaluate() == metrics
    finally:
        torch.set_num_threads(thread_count)


def test_empty_test_split_raises_input_error(study, evaluate):
    with pytest.raises(InputError, match="no labelled test rows"):
        evaluate(test=study[0]["test"].take(np.arange(0)))


def test_embeddings_fill_every_panel_unless_disabled(study, embeddings):
    assert embeddings.groupby(["figure", "panel"]).size().tolist() == [60, 60, 30, 30]
    assert np.isfinite(embeddings[["x", "y"]]).all(axis=None)
    disabled = compute_embeddings(**study[0] | {"parameters": EvaluationParameters(umap=False)})
    pd.testing.assert_frame_equal(disabled, embeddings[:0])


def test_default_embeddings_are_drawn_without_umap(study, metrics, monkeypatch):
    monkeypatch.setitem(sys.modules, "umap", None)  # Importing it raises ImportError.
    points = compute_embeddings(**study[0] | {"parameters": EvaluationParameters()})
    report = render_report(metrics, draw_figures(metrics, points))
    assert 'id="figure-pca_reconstruction"' in report
    assert 'id="figure-pca_representation"' in report
    assert "UMAP" not in report


@pytest.mark.parametrize("shape", [(30, 1), (30, 8), (6, 40)])
def test_pca_embedding_equals_scikit_learn(shape):
    values = np.random.default_rng(0).normal(5, size=shape).repeat(2, axis=0)
    expected = PCA(min(2, shape[1])).fit_transform(values)
    points = compute_pca_embedding(values, seed=0)
    np.testing.assert_allclose(abs(points[:, : expected.shape[1]]), abs(expected), atol=1e-6)
    np.testing.assert_array_equal(points[::2], points[1::2])
