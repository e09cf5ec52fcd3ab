from __future__ import annotations

from typing import TYPE_CHECKING, Any

from evenhand.core.stages import evaluation as stages

if TYPE_CHECKING:
    import pandas as pd

    from evenhand.core.evaluation.alternative_results import AlternativesMetrics
    from evenhand.core.evaluation.held_out import HeldOutPredictions
    from evenhand.core.evaluation.results import BaselineMetrics, ClassifierMetrics, RunMetrics
    from evenhand.core.models.classifier import FairModel
    from evenhand.core.models.reconstruction.model import Reconstruction
    from evenhand.core.models.representation import Representation
    from evenhand.core.parameters.evaluation import EvaluationParameters
    from evenhand.core.parameters.targets import Targets
    from evenhand.core.persistence.saved_model import SavedModel
    from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
    from evenhand.core.reporting.images import RenderedFigure
    from evenhand.datasets.cross_validation import OptionalCrossValidation


def predict_held_out_rows(
    model: FairModel, test: EncodedDataset, scheduler: str | None
) -> list[HeldOutPredictions | None]:
    """Predict all held-out rows of a sampled table. Kedro needs a None to be wrapped."""
    if test.dataset.metadata.sample is None:
        return [None]
    from evenhand.core.streaming import held_out
    from evenhand.core.utils.cluster import use_cluster

    with use_cluster(scheduler):
        return [held_out.predict_held_out_rows(model, test)]


def evaluate_classifier(
    model: FairModel,
    train: EncodedDataset,
    test: EncodedDataset,
    targets: Targets,
    parameters: EvaluationParameters,
    seed: int,
    cross_validation: OptionalCrossValidation | None,
    held_out: list[HeldOutPredictions | None],
) -> ClassifierMetrics:
    """Evaluate the selected candidate, and give the verdict on `targets`."""
    predictions = cross_validation.value if cross_validation else None
    return stages.evaluate_classifier(
        model, train, test, targets, parameters, seed, predictions, held_out=held_out[0]
    )


def evaluate_baseline(
    model: FairModel,
    train: EncodedDataset,
    test: EncodedDataset,
    targets: Targets,
    parameters: EvaluationParameters,
    seed: int,
    cross_validation: OptionalCrossValidation | None,
    held_out: list[HeldOutPredictions | None],
) -> BaselineMetrics:
    """Evaluate the unconstrained candidate, and compare the selected one with it."""
    predictions = cross_validation.value if cross_validation else None
    return stages.evaluate_baseline(
        model, train, test, targets, parameters, seed, predictions, held_out=held_out[0]
    )


def assemble_metrics(alternatives: AlternativesMetrics, *inputs: Any) -> RunMetrics:
    """Merge the results of the evaluations and of the search into the content of metrics.json."""
    return {**stages.assemble_metrics(*inputs), **alternatives}


def pack_models(
    train: EncodedDataset,
    model: FairModel,
    representation: Representation,
    reconstruction: Reconstruction,
    metrics: RunMetrics,
) -> SavedModel:
    """Return the three models and the verdict, in the form that `evenhand.load` reads."""
    from evenhand.core.persistence.saved_model import build_saved_model

    return build_saved_model(train.dataset.metadata, model, representation, reconstruction, metrics)


def embed_test_rows(
    test: EncodedDataset,
    model: FairModel,
    representation: Representation,
    reconstruction: Reconstruction,
    parameters: EvaluationParameters,
    seed: int,
    _saved_model: SavedModel,
) -> pd.DataFrame:
    """Return the embeddings of a sample of the test rows.

    The input `_saved_model` makes every runner save the model and metrics before UMAP starts.
    """
    from evenhand.core.evaluation.embeddings import compute_embeddings

    return compute_embeddings(test, model, representation, reconstruction, parameters, seed)


def draw_model_figures(metrics: RunMetrics) -> dict[str, RenderedFigure]:
    """Return the figures of the chosen model's decisions and explanations."""
    from evenhand.core.reporting import figures, images

    return images.render_figures(figures.draw_model_figures(metrics))


def draw_training_figures(
    metrics: RunMetrics, embeddings: pd.DataFrame
) -> dict[str, RenderedFigure]:
    """Return the figures of the frontier, the reconstruction and the representation."""
    from evenhand.core.reporting import figures, images

    return images.render_figures(figures.draw_training_figures(metrics, embeddings))


def write_report(
    metrics: RunMetrics,
    model_figures: dict[str, RenderedFigure],
    training_figures: dict[str, RenderedFigure],
) -> tuple[dict[str, bytes], str]:
    """Return the PNG figures by file name, and the HTML report."""
    from evenhand.core.reporting.html import render_report

    figures = model_figures | training_figures
    files = {f"{name}.png": figure.png for name, figure in figures.items()}
    return files, render_report(metrics, figures)
