"""Wang and Wu's experiments: both methods at each β4, evaluated on the decoded test rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import sklearn.cluster  # noqa: F401  Imported before a job starts, so threadpool_limits covers it.
from pydantic import BaseModel

from evenhand.core.data.dataset import Dataset
from evenhand.core.evaluation.attributions import sample_shapley_encoded
from evenhand.core.evaluation.changes import compute_change_mask
from evenhand.core.evaluation.embeddings import compute_umap_embedding
from evenhand.core.evaluation.shapley_sampling import sample_row_indices
from evenhand.core.metrics.attributions import (
    compute_delta_fi,
    compute_explanation_gap,
    compute_group_means,
)
from evenhand.core.metrics.geometry import measure_cluster_fractions
from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.models.reconstruction.model import Reconstruction
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.parameters.reconstruction import METHODS, Method, ReconstructionParameters
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.preprocessing.encoder import EncodedFeatures
from evenhand.core.preprocessing.feature_matrix import build_feature_matrix
from evenhand.core.stages.preprocessing import prepare_splits
from evenhand.core.training.reconstruction.trainer import sweep_beta_4
from evenhand.reproduction.jobs import Procedure, Records
from evenhand.reproduction.outcomes import measure_outcomes

END_TO_END_FRACTION = 0.2  # The fraction of `explained_rows` on which f(AE(x)) is explained.
PERMUTATION_COUNT = 20
HISTOGRAM_BINS = 80

LogitFunction = Callable[[EncodedFeatures], np.ndarray]


class ReconstructionConfig(BaseModel, frozen=True):
    seed: int
    encoding: EncodingParameters
    parameters: ReconstructionParameters
    beta_4: tuple[float, ...]
    explained_rows: int
    umap_rows: int
    tags: dict[str, str] = {}


def run_reconstruction(dataset: Dataset, config: ReconstructionConfig) -> Records:
    """Return records for the original rows and for each method at each β4."""
    seed, main_beta_4 = config.seed, config.parameters.beta_4
    encoder, train, validation, test = prepare_splits(dataset, config.encoding)
    beta_4_values = sorted({main_beta_4, *config.beta_4})
    models = sweep_beta_4(encoder, train, validation, config.parameters, beta_4_values, seed)
    classifier, original = models[0].classifier, test.dataset.features
    explained_indices = sample_row_indices(len(test), seed, config.explained_rows)
    end_to_end_row_count = round(END_TO_END_FRACTION * config.explained_rows)
    end_to_end_rows = test.take(sample_row_indices(len(test), seed, end_to_end_row_count))
    build_matrix = partial(build_feature_matrix, encoder=encoder, reference=train.dataset.features)
    explain = partial(_measure_explanations, background=train.encoded, seed=seed)

    def evaluate_rows(rows: EncodedDataset, predict_end_to_end: LogitFunction) -> dict[str, Any]:
        end_to_end = explain(predict_end_to_end, end_to_end_rows)
        return {
            **measure_outcomes(classifier.predict(rows.encoded).decisions, rows),
            **explain(classifier, rows.take(explained_indices)),
            "end_to_end_delta_fi": end_to_end["delta_fi"],
            "end_to_end_noise": end_to_end["noise"],
        }

    group_names = [group.name for group in dataset.metadata.groups if group.constrained]
    records: Records = [
        {"kind": "rebuilt", "method": "original", "beta_4": 0.0, "main": True, "changed": 0.0}
        | {"features": encoder.names, "groups": group_names}
        | evaluate_rows(test, classifier.predict_logits_float32)
    ]
    tables = {"original": original}
    for beta_4, model in zip(beta_4_values, models, strict=True):
        is_main = beta_4 == main_beta_4
        for method in METHODS:
            reconstructed = model.reconstruct(original, method)
            rows = EncodedDataset(test.dataset, encoder.encode(reconstructed))
            records.append(
                {"kind": "rebuilt", "method": method, "beta_4": beta_4, "main": is_main}
                | {"changed": float(compute_change_mask(original, reconstructed).mean())}
                | evaluate_rows(rows, partial(_predict_end_to_end, model, method))
            )
            if is_main:
                tables[method] = reconstructed
                before, after = (
                    build_matrix(table.take(explained_indices))
                    for table in (original, reconstructed)
                )
                records += [
                    {"kind": "cluster", "method": method, "clusters": clustering["clusters"]}
                    | {"rank": rank, "share": fraction}
                    for clustering in measure_cluster_fractions(before, after, seed)
                    for rank, fraction in enumerate(clustering["original_shares"])
                ]
    if config.umap_rows:
        umap_indices = sample_row_indices(len(test), seed, config.umap_rows)
        matrices = {name: build_matrix(table.take(umap_indices)) for name, table in tables.items()}
        records += _compute_umap_histograms(matrices, seed)
    return [config.tags | {"seed": seed} | record for record in records]


def _predict_end_to_end(
    model: Reconstruction, method: Method, encoded: EncodedFeatures
) -> np.ndarray:
    """Return the logits of f(AE(x))."""
    return model.classifier.predict_logits_float32(model.reconstruct_encoded(encoded, method))


def _measure_explanations(
    model: EnsembleModel | LogitFunction,
    rows: EncodedDataset,
    background: EncodedFeatures,
    seed: int,
) -> dict[str, Any]:
    """Return the group importances and their gaps; `noise` is the mean ΔFI of permuted groups."""
    attributions = sample_shapley_encoded(model, rows.encoded, background, seed)
    magnitudes, _ = attributions.estimate_magnitudes()
    groups, rng = rows.dataset.constrained_groups, np.random.default_rng(seed)
    importances, *permuted_importances = (
        compute_group_means(magnitudes, assignment, groups.max() + 1).clip(min=0)
        for assignment in (groups, *(rng.permutation(groups) for _ in range(PERMUTATION_COUNT)))
    )
    return {
        "importances": importances.tolist(),
        "delta_fi": float(compute_delta_fi(importances)),
        "explanation_gap": float(compute_explanation_gap(importances)),
        "noise": float(compute_delta_fi(np.array(permuted_importances)).mean()),
    }


def _compute_umap_histograms(matrices: dict[str, np.ndarray], seed: int) -> Records:
    """Embed all `matrices` jointly and return 2-D histograms, so no person's point is stored."""
    points = compute_umap_embedding(np.vstack(list(matrices.values())), seed)
    extent = np.stack([points.min(0), points.max(0)], 1)
    records: Records = []
    for method, method_points in zip(matrices, np.split(points, len(matrices)), strict=True):
        x, y = method_points.T
        counts = np.histogram2d(x, y, HISTOGRAM_BINS, extent)[0].astype(int)
        nonempty_bins = np.column_stack([*counts.nonzero(), counts[counts > 0]])
        records.append({"kind": "map", "method": method, "squares": nonempty_bins.tolist()})
    return records


RECONSTRUCTION = Procedure(run_reconstruction, ("captum", "umap-learn"))
