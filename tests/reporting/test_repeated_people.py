"""A run's metrics, summary and report when one person has several rows."""

import json
from dataclasses import replace

import numpy as np
import pytest

from evenhand.core.evaluation import embeddings as embeddings
from evenhand.core.parameters.evaluation import EvaluationParameters
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.reporting.figures import draw_figures
from evenhand.core.reporting.html import render_report
from evenhand.core.reporting.summary import format_summary


def assign_entities(encoded_dataset, entities):
    metadata = encoded_dataset.dataset.metadata.model_copy(
        update={"id_column": "<b>customer", "people": 700}
    )
    dataset = replace(encoded_dataset.dataset, entities=entities, metadata=metadata)
    return EncodedDataset(dataset, encoded_dataset.encoded)


def repeat_rows(encoded_dataset, people_count, rows_per_person):
    entities = np.repeat(np.arange(people_count), rows_per_person)
    return assign_entities(encoded_dataset.take(100 + entities), entities)


@pytest.fixture(scope="module")
def evaluate_repeated(study, evaluate):
    arguments, train = study

    def evaluate_people(people_count, rows_per_person):
        test = repeat_rows(arguments["test"], people_count, rows_per_person)
        return evaluate(train=assign_entities(train, 1000 + np.arange(len(train))), test=test)

    return evaluate_people


def test_outputs_give_people_rows_and_id_column(evaluate_repeated):
    metrics = evaluate_repeated(150, 3)
    summary, page = " ".join(format_summary(metrics).split()), render_report(metrics, {})
    assert "1,500 rows of 700 people, identified by “<b>customer”" in summary
    assert "identified by “&lt;b&gt;customer”" in page
    for text in (summary, page):
        assert "the test split has 450 rows of 150 people" in text
        assert "450 people" not in text
    assert metrics["reconstruction"]["baseline"]["k_means"]["rows"] == 150
    (chosen,) = (
        candidate for candidate in metrics["selection"]["candidates"] if candidate["chosen"]
    )
    for name, value in chosen["test"].items():
        expected = (metrics["model"][name] or {}).get("value")
        # The two AUCs sum the same terms in a different order.
        assert value == (pytest.approx(expected, abs=1e-12) if name == "auc" else expected)


def test_run_with_four_test_people_has_no_rate(evaluate_repeated):
    metrics = evaluate_repeated(4, 12)
    json.dumps(metrics, allow_nan=False)
    names = ("original", "feature_specific", "baseline", "end_to_end")
    reconstructions = [metrics["reconstruction"][name] for name in names]
    for evaluation in (metrics["model"], metrics["baseline"], *reconstructions):
        assert (
            evaluation["accuracy"]
            is evaluation["log_loss"]
            is evaluation.get("never_seen_pairs")
            is None
        )
        assert evaluation.get("changes") is None
    assert metrics["change"] == {"accuracy_change": None, "groups": []}
    candidates = metrics["selection"]["candidates"]
    assert {value for candidate in candidates for value in candidate["test"].values()} == {None}
    assert "Too few people have a true outcome" in render_report(metrics, draw_figures(metrics))


def test_embeddings_have_one_point_per_person(study):
    test = repeat_rows(study[0]["test"], 100, 4)
    points = embeddings.compute_embeddings(
        **study[0] | {"test": test, "parameters": EvaluationParameters()}
    )
    assert 80 < points.groupby(["figure", "panel", "series"]).size().max() <= 100
