"""The explanations, summary and report of multiclass, regression and corrected models."""

import json
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from pydantic import TypeAdapter

from evenhand.core.data.assembly import build_dataset
from evenhand.core.data.dataset import Split
from evenhand.core.data.roles import Roles
from evenhand.core.data.splitting import assign_splits
from evenhand.core.evaluation import run
from evenhand.core.evaluation.attributions import sample_shapley_encoded
from evenhand.core.evaluation.results import RunMetrics
from evenhand.core.parameters.data import DataParameters, SplitParameters
from evenhand.core.parameters.decision import DecisionParameters
from evenhand.core.parameters.disentanglement import DisentanglementParameters
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.parameters.evaluation import EvaluationParameters
from evenhand.core.parameters.reconstruction import ReconstructionParameters
from evenhand.core.parameters.representation import RepresentationParameters
from evenhand.core.parameters.targets import Targets
from evenhand.core.preprocessing.encoded_dataset import split_encoded_dataset
from evenhand.core.preprocessing.encoder import fit_encoder
from evenhand.core.reporting.figures import draw_figures
from evenhand.core.reporting.html import render_report
from evenhand.core.reporting.summary import format_summary
from evenhand.core.stages.classifier import fit_classifier
from evenhand.core.training.reconstruction.trainer import train_reconstruction
from evenhand.core.training.representation.fitting import train_representation

ROW_COUNT = 1500
CLASS_NAMES = ["<b>low</b>", "$mid$", "top"]
TARGETS = {
    "multiclass": Targets(max_parity_gap=0.1),
    "regression": Targets(max_parity_gap=0.15, max_mean_gap=2500),
    "correction": Targets(max_parity_gap=0.15),
}
CASES = pytest.mark.parametrize("case", TARGETS)


@cache
def fit_case(case):
    """Return a briefly trained model of `case`, and its three splits."""
    rng = np.random.default_rng(0)
    sex = rng.choice(["F", "M"], ROW_COUNT)
    table = pd.DataFrame({"sex": sex, "years": rng.normal(sex == "M")})
    table["skill"] = rng.normal(size=ROW_COUNT)
    signal = table["years"] + table["skill"]
    label = 50_000 + 10_000 * rng.normal(signal, 0.5)
    data = {"task": "multiclass" if case == "multiclass" else "regression"}
    if case == "multiclass":
        label = np.take(CLASS_NAMES, np.digitize(label, [48_000, 62_000]))
    if case == "correction":
        table["old"], data["score"] = 50_000 + 10_000 * signal, "old"
    parameters = DataParameters(label="pay", sensitive=["sex"], **data)
    roles = Roles.from_table(table.assign(pay=label), None, parameters)
    dataset = build_dataset(roles, assign_splits(roles, SplitParameters(test=0.3), seed=0), seed=0)
    rows = dataset.select_splits(Split.TRAIN)
    encoder = fit_encoder(rows.features, rows.labels, EncodingParameters())
    train, validation, test = split_encoded_dataset(dataset, encoder.encode(dataset.features))
    training = DisentanglementParameters(max_steps=40, small_table=0)
    model = fit_classifier(
        encoder, train, validation, TARGETS[case], DecisionParameters(), training, 0, "cpu"
    )
    return model, train, validation, test


@cache
def evaluate_case(case):
    model, train, validation, test = fit_case(case)
    parameters = EvaluationParameters(permutations=19, probe_rows=100, explained_rows=150)
    representation = train_representation(train.dataset, RepresentationParameters(max_steps=5), 0)
    training = ReconstructionParameters(steps=3, classifier_steps=10)
    reconstruction = train_reconstruction(model.selected.encoder, train, validation, training, 0)
    return run.assemble_run_metrics(
        train,
        run.evaluate_classifier(model, train, test, TARGETS[case], parameters, 0),
        run.evaluate_baseline(model, train, test, TARGETS[case], parameters, 0),
        run.evaluate_selection(model, test, TARGETS[case]),
        run.evaluate_representation(model, representation, train, test, parameters, 0),
        run.evaluate_reconstruction(reconstruction, train, test, parameters, 0),
        {"seed": 0},
    )


@cache
def render_case(case):
    metrics = evaluate_case(case)
    return format_summary(metrics), render_report(metrics, draw_figures(metrics))


@CASES
def test_captum_attributions_match_the_saved_explainer(case):
    model, _, _, test = fit_case(case)
    # With two columns the saved explainer is exact, and the samples' mean must converge to it.
    samples = [
        sample_shapley_encoded(model.selected, test.encoded, model.background, seed).attributions
        for seed in range(32)
    ]
    expected = model.explainer.explain(test.encoded) / model.task.output_scale
    assert np.abs(np.mean(samples, 0) - expected).mean() < 0.03 * np.abs(expected).mean()


@CASES
def test_run_metrics_match_the_schema_and_the_chosen_candidate(case):
    metrics = evaluate_case(case)
    TypeAdapter(RunMetrics).validate_json(json.dumps(metrics, allow_nan=False), strict=True)
    (chosen,) = (each for each in metrics["selection"]["candidates"] if each["chosen"])
    for key in ("accuracy" if case == "multiclass" else "r2", "parity_gap"):
        assert chosen["test"][key] == pytest.approx(metrics["model"][key]["value"], abs=0.01)
        assert chosen["choice"][key] is not None


@CASES
def test_report_has_no_words_of_the_binary_task(case):
    summary, report = render_case(case)
    text = summary + re.sub("<[^>]*>", " ", report[report.index("<body>") :])
    assert not re.findall("(?i)favourable|selection rate|impact ratio|log-odds|threshold", text)
    assert ("accuracy is" in text.lower()) == (case == "multiclass")


def test_report_escapes_class_names():
    _, report = render_case("multiclass")
    assert "<b>low" not in report
    assert report.count("&lt;b&gt;low") > 3


def test_summary_gives_the_mean_gap_in_the_unit_of_the_label():
    gap = evaluate_case("regression")["baseline"]["mean_gap"]["value"]
    assert re.search(f"Mean gap .* {gap:,.0f} .* at most 2,500", render_case("regression")[0])


def test_report_of_a_correction_names_your_model_and_the_surrogate():
    summary, report = render_case("correction")
    assert "unconstrained" not in (summary + report).lower()
    assert "your model" in summary
    r2 = evaluate_case("correction")["model"]["explanations"]["surrogate_r2"]
    assert 0.8 < r2 < 1
    assert f"an R² of {r2:.3f}" in report


def test_summary_names_a_class_that_is_never_predicted():
    metrics = json.loads(json.dumps(evaluate_case("multiclass")))
    assert "Never predicted" not in format_summary(metrics)
    result = metrics["model"]["classes"][2]
    result["predicted_rate"]["value"] = 0.0
    summary = " ".join(format_summary(metrics).split())
    assert f"Never predicted on these rows: “{result['name']}”" in summary
    assert f"The unconstrained model does predict “{result['name']}”" in summary


def test_regression_frontier_caption_mentions_clipped_labels():
    assert "outlying labels clipped" in render_case("regression")[1]
    assert "outlying labels clipped" not in render_case("multiclass")[1]


@pytest.mark.parametrize(("case", "expected"), [("multiclass", True), ("correction", False)])
def test_poor_surrogate_caution_mentions_rounding_only_for_probabilities(case, expected):
    metrics = json.loads(json.dumps(evaluate_case(case)))
    metrics["model"]["explanations"]["surrogate_r2"] = 0.2
    summary = " ".join(format_summary(metrics).split())
    assert "R² of only 0.20" in summary and ("unrounded" in summary) == expected
