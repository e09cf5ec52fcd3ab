"""The evaluations of a run on its test rows, and their assembly into metrics.json.

Each `evaluate_*` function returns a disjoint subset of the file's top-level keys, as strict JSON
that contains no person's row. No model is scored on its training rows.
"""

from functools import partial
from typing import cast

import numpy as np
from scipy.special import expit

from evenhand.core.constraints import build_constraints
from evenhand.core.evaluation.cross_validation import CrossValidation
from evenhand.core.evaluation.decisions import ExplanationsByColumns, compare_decisions
from evenhand.core.evaluation.held_out import HeldOutPredictions
from evenhand.core.evaluation.leakage import ProbeSample, Transform
from evenhand.core.evaluation.models import (
    count_dataset_groups,
    evaluate_predictions,
    explain_groupings,
)
from evenhand.core.evaluation.parallel import run_jobs
from evenhand.core.evaluation.reconstruction import measure_reconstruction
from evenhand.core.evaluation.results import (
    BaselineMetrics,
    Certificate,
    ClassifierMetrics,
    ColumnNote,
    CrossValidationDescription,
    PolicyDescription,
    Provenance,
    ReconstructionMetrics,
    RepresentationMetrics,
    RunMetrics,
    RunStudy,
    SelectionMetrics,
)
from evenhand.core.evaluation.selection import evaluate_candidates
from evenhand.core.evaluation.verdict import evaluate_targets
from evenhand.core.exceptions import InputError
from evenhand.core.models.classifier import FairModel, format_rate_deviation
from evenhand.core.models.reconstruction.model import Reconstruction
from evenhand.core.models.representation import Representation
from evenhand.core.parameters.evaluation import EvaluationParameters
from evenhand.core.parameters.targets import Targets
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.preprocessing.feature_matrix import build_feature_matrix


def evaluate_classifier(
    model: FairModel,
    train: EncodedDataset,
    test: EncodedDataset,
    targets: Targets,
    parameters: EvaluationParameters,
    seed: int,
    cross_validation: CrossValidation | None = None,
    *,
    always_explain: bool = True,
    explanations: ExplanationsByColumns | None = None,
    held_out: HeldOutPredictions | None = None,
) -> ClassifierMetrics:
    """Evaluate the selected candidate of `model`, and give the verdict on `targets`.

    With `always_explain=False`, explanations are computed only if a constraint uses them.
    They always use `test`; the other figures use `cross_validation` or `held_out` if given.
    `explanations` are those of the selected candidate on `test`, if the caller has computed them.
    """
    sensitive_columns = test.dataset.metadata.sensitive
    constraints = build_constraints(targets, sensitive_columns, model.task.name)
    explain = always_explain or any(each.metric.uses_explanations for each in constraints)
    if explain or cross_validation is None:
        _check_test_rows(test)
    if explain and explanations is None:
        explanations = explain_groupings(model.selected, train, test, targets, parameters, seed)
    if held_out:
        dataset, (predictions,) = held_out.selected
    elif cross_validation is None:
        dataset, predictions = test.dataset, model.selected.predict(test.encoded)
    else:
        dataset, predictions = cross_validation.dataset, cross_validation.selected
    evaluation = evaluate_predictions(predictions, dataset, targets, model.policy, explanations)
    verdict = evaluate_targets(
        evaluation,
        targets,
        sensitive_columns,
        objective=model.policy.objective,
        is_certified=model.is_certified,
    )
    if deviation := format_rate_deviation(model.policy, model.frontier):
        verdict["reasons"].append(deviation)
    return {
        **verdict,
        "policy": _describe_policy(model),
        "cross_validation": _describe_cross_validation(cross_validation, test),
        "model": evaluation,
    }


def evaluate_baseline(
    model: FairModel,
    train: EncodedDataset,
    test: EncodedDataset,
    targets: Targets,
    parameters: EvaluationParameters,
    seed: int,
    cross_validation: CrossValidation | None = None,
    held_out: HeldOutPredictions | None = None,
) -> BaselineMetrics:
    """Evaluate the unconstrained candidate of `model`, and compare the selected one with it."""
    _check_test_rows(test)
    explanations = explain_groupings(model.baseline, train, test, targets, parameters, seed)
    if held_out:
        dataset, (before,) = held_out.baseline
    elif cross_validation is None:
        dataset = test.dataset
        before, after = model.baseline.predict(test.encoded), model.selected.predict(test.encoded)
    else:
        dataset = cross_validation.dataset
        before, after = cross_validation.baseline, cross_validation.selected
    evaluation = evaluate_predictions(before, dataset, targets, model.policy, explanations)
    if held_out:
        dataset, (after, before) = held_out.both
    labels, group_counts = np.asarray(dataset.labels), count_dataset_groups(dataset)
    change = compare_decisions(before.decisions, after.decisions, labels, group_counts, model.task)
    return {"baseline": evaluation, "change": change}


def evaluate_selection(
    model: FairModel, test: EncodedDataset, targets: Targets
) -> SelectionMetrics:
    """Evaluate every candidate of `model`, and record why one was selected."""
    _check_test_rows(test)
    return {
        "selection": {
            "qualified": bool(model.has_feasible_candidate),
            "confidence": targets.confidence,
            "certified": None if targets.confidence is None else bool(model.is_certified),
            "rule": model.selection_reason,
            "terms": list(model.terms),
            "candidates": evaluate_candidates(model, test, targets),
        }
    }


def evaluate_representation(
    model: FairModel,
    representation: Representation,
    train: EncodedDataset,
    test: EncodedDataset,
    parameters: EvaluationParameters,
    seed: int,
) -> RepresentationMetrics:
    """Measure group leakage from the columns, the selected model's z and `representation`."""
    _check_test_rows(test)
    selected, sample = model.selected, ProbeSample.from_splits(train, test, parameters, seed)
    transforms: dict[str, Transform] = {
        "columns": lambda rows: build_feature_matrix(
            rows.dataset.features, selected.encoder, train.dataset.features
        ),
        "model": lambda rows: selected.predict_latent(rows.encoded),
        "representation": lambda rows: representation.transform(rows.dataset.features),
    }
    jobs = {
        name: partial(sample.measure_leakage, transform, add_proxies=name == "columns")
        for name, transform in transforms.items()
    }
    results = run_jobs({**jobs, "proxies": sample.find_proxies})
    return {
        "proxies": results["proxies"],
        "leakage": {name: results[name][0] for name in transforms},
        "neighbourhoods": {name: results[name][1] for name in transforms},
        "certificate": _describe_certificate(representation),
    }


def evaluate_reconstruction(
    reconstruction: Reconstruction,
    train: EncodedDataset,
    test: EncodedDataset,
    parameters: EvaluationParameters,
    seed: int,
) -> ReconstructionMetrics:
    """Evaluate the frozen classifier on the original rows and on each method's reconstruction."""
    _check_test_rows(test)
    return {"reconstruction": measure_reconstruction(reconstruction, train, test, parameters, seed)}


def assemble_run_metrics(
    train: EncodedDataset,
    classifier: ClassifierMetrics,
    baseline: BaselineMetrics,
    selection: SelectionMetrics,
    representation: RepresentationMetrics,
    reconstruction: ReconstructionMetrics,
    provenance: Provenance,
) -> RunMetrics:
    """Merge the results of the five evaluations with a description of the data."""
    notes = train.dataset.metadata.schema_.notes
    return {
        "kind": "run",
        **classifier,
        "study": _describe_study(train),
        **baseline,
        **selection,
        **representation,
        **reconstruction,
        "columns": [cast(ColumnNote, note.model_dump(mode="json")) for note in notes],
        "provenance": provenance,
    }


def _check_test_rows(test: EncodedDataset) -> None:
    if test.dataset.labels is None or not len(test):
        raise InputError(
            "There are no labelled test rows to evaluate on. Set split.test above 0, or give a "
            "test table."
        )


def _describe_policy(model: FairModel) -> PolicyDescription:
    policy = model.policy
    return {
        "objective": policy.objective,
        "costs": [float(cost) for cost in policy.costs],
        "threshold": float(expit(model.selected.decision_rule.logit_threshold)),
        "selection_rate": policy.selection_rate and float(policy.selection_rate),
        "automatic": bool(policy.is_automatic),
    }


def _describe_cross_validation(
    cross_validation: CrossValidation | None, test: EncodedDataset
) -> CrossValidationDescription | None:
    if cross_validation is None:
        return None
    row_count = len(cross_validation.dataset)
    return {"folds": cross_validation.fold_count, "rows": row_count, "test_rows": len(test)}


def _describe_study(train: EncodedDataset) -> RunStudy:
    metadata = train.dataset.metadata
    study = {
        "training_rows": len(train),
        **metadata.model_dump(mode="json", exclude={"schema_", "groups", "sample"}),
        "unconstrained_groups": [
            {"group": dict(zip(metadata.sensitive, group.key, strict=True)), "count": group.count}
            for group in metadata.groups
            if not group.constrained
        ],
    }
    if sample := metadata.sample:
        study |= {
            "sample": sample.description.model_dump(),
            "has_test_table": not sample.test_fraction,
        }
    return cast(RunStudy, study)


def _describe_certificate(representation: Representation) -> Certificate | None:
    if representation.certified_gap is None:
        return None
    return {
        "cells": representation.cluster_count,
        "certified_gap": float(representation.certified_gap),
    }
