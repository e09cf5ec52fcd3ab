"""Multiclass and regression labels, sample weights and an existing model's scores."""

from dataclasses import replace

import numpy as np
import pytest

from evenhand.core.metrics.attributions import compute_explanation_gap, compute_group_means
from evenhand.core.models.explainer import Explainer
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.training.reconstruction.trainer import train_reconstruction


def replace_fields(study, make_fields):
    """Return the study's three splits, each with the `Dataset` fields that `make_fields` gives."""
    return [
        EncodedDataset(replace(rows.dataset, **make_fields(rows)), rows.encoded)
        for rows in (study.train, study.validation, study.test)
    ]


def measure_gap(model, background, rows, encoded):
    magnitudes = np.abs(Explainer(model.classifier, background.take(slice(32))).explain(encoded))
    dataset = rows.dataset
    return compute_explanation_gap(
        compute_group_means(magnitudes, dataset.constrained_groups, 2, dataset.weights)
    )


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_gap_shrinks_and_predictions_are_preserved_for_each_task(study, fitted, task):
    def make_fields(rows):
        logits = fitted.classifier.predict_logits(rows.encoded)
        values = 2 * logits / logits.std() + np.random.default_rng(0).normal(0, 0.5, len(rows))
        if task == "regression":
            labels, classes = 5e4 + 1e3 * values, None
        else:
            labels, classes = np.digitize(values, [-1, 1]).astype(np.int8), ["a", "b", "c"]
        metadata = rows.dataset.metadata.model_copy(update={"task": task, "classes": classes})
        return {"labels": labels, "metadata": metadata}

    train, validation, test = replace_fields(study, make_fields)
    parameters = study.make_parameters(steps=100, classifier_steps=100, max_prediction_change=None)
    model = train_reconstruction(study.encoder, train, validation, parameters, 0)
    tables = test.encoded, model.reconstruct_encoded(test.encoded)
    before, after = (measure_gap(model, train.encoded, test, table) for table in tables)
    assert after < 0.7 * before
    before, after = (model.classifier.predict(table).decisions for table in tables)
    assert np.corrcoef(before, after)[0, 1] > 0.8
    assert np.corrcoef(after, test.dataset.labels)[0, 1] > 0.7


def test_existing_scores_are_ignored(study, fitted):
    train, validation, test = replace_fields(study, lambda r: {"scores": np.full(len(r), 0.9)})
    model = train_reconstruction(study.encoder, train, validation, study.make_parameters(), 0)
    actual, expected = (each.reconstruct_encoded(test.encoded) for each in (model, fitted))
    assert np.array_equal(actual.index, expected.index)


def test_sample_weights_determine_classifier_and_gap(make_study):
    study = make_study(row_count=3000)

    def make_fields(rows):
        """Every other row has a negligible weight, and the opposite label and group."""
        dataset, is_flipped = rows.dataset, np.arange(len(rows)) % 2 == 0
        return {
            "weights": np.where(is_flipped, 1e-3, 50.0),
            "labels": np.where(is_flipped, 1 - dataset.labels, dataset.labels),
            "groups": np.where(
                is_flipped & (dataset.groups >= 0), 1 - dataset.groups, dataset.groups
            ),
        }

    train, validation, _ = replace_fields(study, make_fields)
    parameters, test = study.make_parameters(steps=100, classifier_steps=100), study.test
    model = train_reconstruction(study.encoder, train, validation, parameters, 0)
    assert np.mean(model.classifier.predict(test.encoded).decisions == test.dataset.labels) > 0.7
    tables = test.encoded, model.reconstruct_encoded(test.encoded)
    before, after = (measure_gap(model, train.encoded, test, table) for table in tables)
    assert after < 0.7 * before
