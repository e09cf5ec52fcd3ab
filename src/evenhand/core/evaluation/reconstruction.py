"""Evaluation of a reconstruction: its changes to the test rows, and their effect on f."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np

from evenhand.core.columns.arrays import Features
from evenhand.core.data.entities import count_entities, sample_one_row_per_entity
from evenhand.core.evaluation.changes import (
    compute_change_mask,
    describe_changes,
    find_unseen_pairs,
)
from evenhand.core.evaluation.models import (
    count_dataset_groups,
    evaluate_explanations,
    measure_test_accuracy,
)
from evenhand.core.evaluation.parallel import run_jobs
from evenhand.core.evaluation.path_cache import PathCache
from evenhand.core.evaluation.results import (
    ColumnChanges,
    ExplanationEvaluation,
    ReconstructionEvaluation,
    TableChanges,
    ValueChanges,
)
from evenhand.core.evaluation.shapley_sampling import MAX_ROWS, sample_row_indices
from evenhand.core.metrics.geometry import measure_cluster_fractions
from evenhand.core.metrics.group_counts import MIN_REPORTABLE_GROUP_SIZE, count_people, format_group
from evenhand.core.models.reconstruction.model import Reconstruction
from evenhand.core.parameters.evaluation import EvaluationParameters
from evenhand.core.parameters.reconstruction import METHODS, Method, get_delivered_method
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.preprocessing.encoder import EncodedFeatures, Encoder
from evenhand.core.preprocessing.feature_matrix import build_feature_matrix

# Explaining f(AE(x)) takes time proportional to rows × columns², so a wide table gets fewer rows.
END_TO_END_ROW_FRACTION, MAX_END_TO_END_COST, MIN_END_TO_END_ROWS = 0.1, 1_000_000, 50


def measure_reconstruction(
    reconstruction: Reconstruction,
    train: EncodedDataset,
    test: EncodedDataset,
    parameters: EvaluationParameters,
    seed: int,
) -> ReconstructionEvaluation:
    """Evaluate f at X, at each method's X̂ as Wang and Wu do, and through the autoencoder.

    X̂ is the decoded table, encoded again. Its unchanged rows are not explained again.
    """
    classifier, encoder = reconstruction.classifier, reconstruction.encoder

    def encode(rows: EncodedDataset, features: Features) -> EncodedDataset:
        return EncodedDataset(rows.dataset, encoder.encode(features))

    if reconstruction.is_continuous:  # Its f has an encoder of its own.
        train, test = (encode(rows, rows.dataset.features) for rows in (train, test))
    tables = {m: reconstruction.reconstruct(test.dataset.features, m) for m in METHODS}
    splits: dict[str, EncodedDataset] = {"original": test} | {
        method: encode(test, table)
        for method, table in tables.items()
        if compute_change_mask(test.dataset.features, table).any()
    }

    def measure_classifier(rows: EncodedDataset) -> dict[str, Any]:
        return {
            **measure_test_accuracy(classifier.predict(rows.encoded), rows.dataset),
            **evaluate_explanations(classifier, train, rows, parameters, seed, cache=cache),
        }

    cache = PathCache()
    original = measure_classifier(test)  # This fills `cache` before any job reads it.
    jobs: dict[str, Callable[[], Any]] = {}
    if (delivered := get_delivered_method(reconstruction.recipe)) in splits:
        jobs["end_to_end"] = partial(
            _explain_end_to_end, reconstruction, train, test, parameters, seed
        )
    jobs |= {
        name: partial(measure_classifier, rows) for name, rows in splits.items() if rows is not test
    }
    jobs["pairs"] = partial(_measure_unseen_fractions, encoder, train, splits)
    jobs["tables"] = partial(_describe_tables, encoder, train, test, tables, parameters, seed)
    results = run_jobs(jobs) | {"original": original}

    evaluation: dict[str, Any] = {}
    for name in ("original", *METHODS):
        source = name if name in splits else "original"
        pairs = {"never_seen_pairs": results["pairs"][source]}
        evaluation[name] = results[source] | pairs | results["tables"].get(name, {})
    evaluation["end_to_end"] = results.get(delivered, results["original"]) | results.get(
        "end_to_end", {}
    )
    evaluation |= {"recipe": reconstruction.recipe, "dependencies": reconstruction.dependencies}
    return cast(ReconstructionEvaluation, evaluation)


def _explain_end_to_end(
    reconstruction: Reconstruction,
    train: EncodedDataset,
    test: EncodedDataset,
    parameters: EvaluationParameters,
    seed: int,
) -> ExplanationEvaluation:
    """Return the explanation gap of f(AE(x)), with attributions to the original values x."""
    max_rows = MAX_END_TO_END_COST // test.encoded.index.shape[1] ** 2
    if parameters.explained_rows is None:
        if max_rows < MIN_END_TO_END_ROWS:
            return {"explanation_gap": None, "explanations": None}
        row_count = min(round(max_rows / END_TO_END_ROW_FRACTION), MAX_ROWS)
        parameters = parameters.replace(explained_rows=row_count)

    def predict_logits(encoded: EncodedFeatures) -> np.ndarray:
        reconstructed = reconstruction.reconstruct_encoded(encoded)
        return reconstruction.classifier.predict_logits_float32(reconstructed)

    return evaluate_explanations(
        predict_logits, train, test, parameters, seed, row_fraction=END_TO_END_ROW_FRACTION
    )


def _measure_unseen_fractions(
    encoder: Encoder, train: EncodedDataset, splits: dict[str, EncodedDataset]
) -> dict[str, float | None]:
    """Return each table's fraction of rows with a pair of values that `train` does not have."""
    test = splits["original"]
    if count_people(np.ones(len(test), bool), test.dataset.entities) < MIN_REPORTABLE_GROUP_SIZE:
        return dict.fromkeys(splits)
    index = np.vstack([rows.encoded.index for rows in splits.values()])
    fractions = find_unseen_pairs(encoder, train.encoded, index).reshape(len(splits), -1).mean(1)
    return dict(zip(splits, fractions.tolist(), strict=True))


def _describe_tables(
    encoder: Encoder,
    train: EncodedDataset,
    test: EncodedDataset,
    tables: dict[Method, Features],
    parameters: EvaluationParameters,
    seed: int,
) -> dict[Method, dict[str, Any]]:
    """Return each reconstructed table's changes, and how K-means mixes it with the original."""
    row_indices = np.arange(len(test))[sample_one_row_per_entity(test.dataset.entities, seed)]
    row_indices = row_indices[sample_row_indices(len(row_indices), seed, parameters.sample_rows)]
    samples = [table.take(row_indices) for table in (test.dataset.features, *tables.values())]
    matrix = build_feature_matrix(Features.concat(samples), encoder, train.dataset.features)
    before, *matrices = np.split(matrix, len(samples))
    return {
        method: {
            "changes": _measure_changes(test, table),
            "k_means": {
                "rows": len(row_indices),
                "results": measure_cluster_fractions(
                    before, after, seed, MIN_REPORTABLE_GROUP_SIZE
                ),
            },
        }
        for (method, table), after in zip(tables.items(), matrices, strict=True)
    }


def _measure_changes(test: EncodedDataset, reconstructed: Features) -> TableChanges | None:
    """Return the changes in reportable groups only, so that no total discloses another group."""
    counts, original = count_dataset_groups(test.dataset), test.dataset.features
    if not counts.is_reportable.any():
        return None
    row_indices = np.flatnonzero(counts.is_reportable)
    reported_codes = np.unique(counts.reportable_codes[counts.reportable_codes >= 0])
    codes = np.where(counts.reportable_codes >= 0, reported_codes.searchsorted(counts.codes), -1)
    groups = [counts.groups[code] for code in reported_codes]
    table = describe_changes(
        original.take(row_indices),
        reconstructed.take(row_indices),
        codes[row_indices],
        [format_group(group) for group in groups],
    )
    is_changed = compute_change_mask(original, reconstructed) & counts.is_reportable[:, None]
    is_withheld = [
        _find_withheld_means(mask, codes, len(groups), counts.entities) for mask in is_changed.T
    ]
    table.loc[np.concatenate(is_withheld), "mean_change"] = np.nan
    records: list[ValueChanges] = json.loads(
        table.drop(columns=["column", "group"]).to_json(orient="records")
    )
    columns: list[ColumnChanges] = [
        {"column": name, **records[start], "groups": records[start + 1 : start + 1 + len(groups)]}
        for name, start in zip(original.columns, range(0, len(table), 1 + len(groups)), strict=True)
    ]
    return {
        "share": _average_changed_fractions(records[:: 1 + len(groups)]),
        "groups": [
            {"group": group, "share": _average_changed_fractions(records[index :: 1 + len(groups)])}
            for index, group in enumerate(groups, 1)
        ],
        "columns": columns,
    }


def _average_changed_fractions(records: list[ValueChanges]) -> float:
    return float(np.array([record["share"] for record in records]).mean())


def _find_withheld_means(
    is_changed: np.ndarray, codes: np.ndarray, group_count: int, entities: np.ndarray | None
) -> np.ndarray:
    """Return whether to withhold one column's mean change: overall first, then for each group.

    A mean over fewer than five people is withheld, and so is an overall mean from which one
    follows by subtracting the groups' means.
    """
    people_counts = count_entities(np.where(is_changed, codes, -1), entities, group_count)
    is_small = people_counts < MIN_REPORTABLE_GROUP_SIZE
    remainder = count_people(is_changed & np.append(is_small, True)[codes], entities)
    return np.append(0 < remainder < MIN_REPORTABLE_GROUP_SIZE, is_small)
