"""`evenhand predict` and explanations for many classes, for a number, and for a correction."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import evenhand
from evenhand.core.data.scores import read_scores
from evenhand.core.models.protocols import Predictions
from evenhand.core.persistence.directory import load_model
from evenhand.core.scoring.inputs import build_parser, get_score_columns
from evenhand.core.scoring.outputs import build_prediction_frame, explain_rows
from evenhand.core.tasks import MulticlassTask

TASKS = ["binary", "multiclass", "regression"]


@pytest.fixture
def rows(make_table):
    return make_table(60, seed=1)


def test_predict_multiclass_matches_estimator(train_model, run_predict, rows):
    directory = train_model("multiclass", False)
    output, model = run_predict(directory, rows), evenhand.load(directory)
    names = [f"probability_{name}" for name in model.classes_]
    assert output.columns.tolist() == ["prediction", *names]
    assert output["prediction"].tolist() == model.predict(rows).tolist()
    np.testing.assert_allclose(output[names], model.predict_proba(rows), atol=1e-9)


def test_predict_regression_matches_estimator(train_model, run_predict, rows):
    directory = train_model("regression", False)
    output = run_predict(directory, rows)
    assert output.columns.tolist() == ["prediction"]
    np.testing.assert_allclose(output["prediction"], evenhand.load(directory).predict(rows))
    assert "60 of 60 rows are predicted" in output.attrs["out"]


def test_prediction_frame_keeps_integer_classes_beside_undecided_row():
    predictions = Predictions(np.array([2, -1], np.int8), np.array([[0, 0, 1], [np.nan] * 3]))
    frame = build_prediction_frame(MulticlassTask(3), predictions, [-1, 0, 7])
    assert frame["prediction"].tolist() == [7, pd.NA] and frame["prediction"].dtype == "Int64"


@pytest.mark.parametrize("task", TASKS)
def test_predict_correction_skips_row_without_score(train_model, run_predict, rows, task):
    directory = train_model(task, True)
    name = get_score_columns(load_model(directory))[0]
    expected = run_predict(directory, rows)
    rows.loc[3, name] = np.nan
    output = run_predict(directory, rows)
    assert output.loc[3].isna().all()
    pd.testing.assert_frame_equal(output.drop(3), expected.drop(3), check_dtype=False)
    assert "1 row(s) have no score" in output.attrs["out"]
    assert f"no column '{name}'" in run_predict(directory, rows.drop(columns=name))


@pytest.mark.parametrize("task", TASKS)
def test_explanation_of_correction_sums_to_its_output(train_model, rows, task):
    saved_model = load_model(train_model(task, True))
    explainer = saved_model.get_component("classifier").explainer
    model, scores = explainer.model, read_scores(rows, get_score_columns(saved_model), task)
    parsed = build_parser(saved_model.schema, model.encoder).read(rows)
    encoded = replace(model.encoder.encode(parsed.features), scores=scores)
    logits = model.predict_logits(encoded)
    expected = logits - model.surrogate.predict_logits(explainer.background).mean(0)
    if task == "multiclass":
        expected = expected[np.arange(len(rows)), logits.argmax(1)] - expected.mean(1)
    totals = explain_rows(explainer, parsed, scores).sum(1)
    np.testing.assert_allclose(totals / model.task.output_scale, expected, atol=1e-4)


@pytest.mark.parametrize("task", TASKS[1:])
def test_reasons_without_favourable_outcome_are_rejected(train_model, run_predict, rows, task):
    message = run_predict(train_model(task, False), rows, "--reasons", 2)
    assert "reasons" in message and f"does not apply to {task}" in message
