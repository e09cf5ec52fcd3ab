"""Evaluate the fitted models on the test rows. Each stage returns a part of metrics.json."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evenhand.core.evaluation.cross_validation import CrossValidation
    from evenhand.core.evaluation.decisions import ExplanationsByColumns
    from evenhand.core.evaluation.held_out import HeldOutPredictions
    from evenhand.core.evaluation.results import (
        BaselineMetrics,
        ClassifierMetrics,
        Provenance,
        ReconstructionMetrics,
        RepresentationMetrics,
        RunMetrics,
        SelectionMetrics,
    )
    from evenhand.core.models.classifier import FairModel
    from evenhand.core.models.reconstruction.model import Reconstruction
    from evenhand.core.models.representation import Representation
    from evenhand.core.parameters.evaluation import EvaluationParameters
    from evenhand.core.parameters.targets import Targets
    from evenhand.core.preprocessing.encoded_dataset import EncodedDataset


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
    """Evaluate the selected candidate, and give the verdict on `targets`.

    With `always_explain=False`, explanations are computed only if a constraint uses them.
    """
    from evenhand.core.evaluation import run

    return run.evaluate_classifier(
        model,
        train,
        test,
        targets,
        parameters,
        seed,
        cross_validation,
        always_explain=always_explain,
        explanations=explanations,
        held_out=held_out,
    )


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
    """Evaluate the unconstrained candidate, and compare the selected one with it."""
    from evenhand.core.evaluation import run

    return run.evaluate_baseline(
        model, train, test, targets, parameters, seed, cross_validation, held_out
    )


def evaluate_selection(
    model: FairModel, test: EncodedDataset, targets: Targets
) -> SelectionMetrics:
    """Evaluate every candidate, and record why one was selected."""
    from evenhand.core.evaluation import run

    return run.evaluate_selection(model, test, targets)


def evaluate_representation(
    model: FairModel,
    representation: Representation,
    train: EncodedDataset,
    test: EncodedDataset,
    parameters: EvaluationParameters,
    seed: int,
) -> RepresentationMetrics:
    """Measure group leakage from the columns, the selected model's z and `representation`."""
    from evenhand.core.evaluation import run

    return run.evaluate_representation(model, representation, train, test, parameters, seed)


def evaluate_reconstruction(
    reconstruction: Reconstruction,
    train: EncodedDataset,
    test: EncodedDataset,
    parameters: EvaluationParameters,
    seed: int,
) -> ReconstructionMetrics:
    """Evaluate the classifier f on the original and on the reconstructed rows."""
    from evenhand.core.evaluation import run

    return run.evaluate_reconstruction(reconstruction, train, test, parameters, seed)


def assemble_metrics(
    train: EncodedDataset,
    classifier: ClassifierMetrics,
    baseline: BaselineMetrics,
    selection: SelectionMetrics,
    representation: RepresentationMetrics,
    reconstruction: ReconstructionMetrics,
    provenance: Provenance,
) -> RunMetrics:
    """Merge the results of the five evaluations into the content of metrics.json."""
    from evenhand.core.evaluation import run

    return run.assemble_run_metrics(
        train, classifier, baseline, selection, representation, reconstruction, provenance
    )
