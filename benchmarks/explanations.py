"""The explanation gap of the classifier and of the reconstruction, by sampled Shapley values."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import log_loss

from benchmarks.speed.timing import format_boolean
from benchmarks.studies import CLASSIFIER_SEEDS, Study, prepare_study, run_over_seeds
from evenhand.core.evaluation.changes import compute_change_mask, measure_unseen_pairs
from evenhand.core.evaluation.models import evaluate_explanations
from evenhand.core.evaluation.shapley_sampling import MAX_ROWS
from evenhand.core.metrics.fairness import METRICS
from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.parameters.targets import Targets
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.preprocessing.encoder import EncodedFeatures
from evenhand.core.training.reconstruction.trainer import train_reconstruction

TARGETS = {
    "No target": {"max_parity_gap": 1.0},
    "Parity 0.02": {"max_parity_gap": 0.02},
    "Explanation 0.04": {"max_explanation_gap": 0.04},
    "Parity 0.02, explanation 0.04": {"max_parity_gap": 0.02, "max_explanation_gap": 0.04},
}
MIN_ACCURACIES = {"Parity 0.02, explanation 0.04": 85.0}
# Explaining f(AE(x)) reconstructs every coalition's row, so it uses fewer rows.
END_TO_END_ROWS = 4000


def measure_explanation_gaps(
    model: EnsembleModel | Callable[[EncodedFeatures], np.ndarray],
    study: Study,
    encoded: EncodedFeatures,
    seed: int,
    max_rows: int = MAX_ROWS,
) -> dict[str, float]:
    """Return the explanation gap and ΔFI at the `encoded` test rows, as a run reports them."""
    parameters = study.parameters.evaluation.replace(explained_rows=max_rows)
    evaluation = evaluate_explanations(
        model, study.train, EncodedDataset(study.test.dataset, encoded), parameters, seed
    )
    return {
        "Explanation gap": evaluation["explanation_gap"]["value"],
        "ΔFI": evaluation["explanations"]["delta_fi"]["value"],
    }


def evaluate_model(
    model: EnsembleModel, study: Study, encoded: EncodedFeatures, seed: int
) -> dict[str, Any]:
    """Return the metrics of `model` on `encoded`, the original or reconstructed test rows."""
    decisions, logits = model.predict(encoded)
    gaps = study.measure_test_gaps(decisions[None]).iloc[0]
    return {
        "Accuracy (%)": 100 * gaps["accuracy"],
        "Parity gap": gaps["parity_gap"],
        **measure_explanation_gaps(model, study, encoded, seed),
        "Log-loss": log_loss(study.test.dataset.labels, expit(logits)),
    }


def evaluate_classifier(target_name: str, seed: int) -> dict[str, Any]:
    study = prepare_study("Adult", seed)
    model = study.fit_classifier(Targets(**TARGETS[target_name]))
    return evaluate_model(model.selected, study, study.test.encoded, seed) | {"terms": model.terms}


def evaluate_reconstruction(title: str, seed: int) -> pd.DataFrame:
    study = prepare_study(title, seed)
    encoder, original = study.encoder, study.test.dataset.features
    model = train_reconstruction(
        encoder, study.train, study.validation, study.parameters.reconstruction, seed
    )
    rows = {}
    for name, features in {
        "original": original,
        "reconstructed": model.reconstruct(original),
    }.items():
        encoded = encoder.encode(features)
        rows[f"{title}, {name}"] = evaluate_model(model.classifier, study, encoded, seed) | {
            "Cells changed (%)": 100 * np.mean(compute_change_mask(original, features)),
            "Rows with a new pair (%)": 100
            * measure_unseen_pairs(encoder, study.train.encoded, encoded),
        }
    rows[f"{title}, own values"] = rows[f"{title}, reconstructed"] | measure_explanation_gaps(
        lambda coalition_rows: model.classifier.predict_logits_float32(
            model.reconstruct_encoded(coalition_rows)
        ),
        study,
        study.test.encoded,
        seed,
        END_TO_END_ROWS,
    )
    return pd.DataFrame(rows).T


def make_classifier_table() -> dict[str, pd.DataFrame]:
    classifier_rows = []
    results = run_over_seeds(evaluate_classifier, [(name,) for name in TARGETS], CLASSIFIER_SEEDS)
    for target_name, runs in zip(TARGETS, results, strict=True):
        terms = [set(run.pop("terms")) for run in runs]
        common_terms = ", ".join(sorted(set.intersection(*terms)))
        metrics = pd.DataFrame(runs)
        gap_range = "{:.3f} to {:.3f}".format(*metrics["Explanation gap"].agg(["min", "max"]))
        means, limits = metrics.mean(), Targets(**TARGETS[target_name]).explicit_limits
        is_met = means["Accuracy (%)"] >= MIN_ACCURACIES.get(target_name, 0) and all(
            means[METRICS[key].name.capitalize()] <= limit for key, limit in limits.items()
        )
        classifier_rows.append(
            {"Targets": target_name, **means}
            | {"Explanation gap by seed": gap_range, "Terms active": common_terms}
            | {"Met": format_boolean(is_met) if min(limits.values()) < 1 else ""}
        )
    return {"explanations": pd.DataFrame(classifier_rows)}


def make_reconstruction_table() -> dict[str, pd.DataFrame]:
    results = run_over_seeds(evaluate_reconstruction, [("Adult",), ("Dutch",)])
    metrics = pd.concat(run for runs in results for run in runs)
    return {"reconstruction": metrics.groupby(level=0, sort=False).mean().reset_index(names="Rows")}
