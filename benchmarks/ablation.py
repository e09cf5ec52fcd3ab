"""Ablation of each loss term on Adult."""

from collections.abc import Callable, Collection
from typing import Any

import pandas as pd

from benchmarks.explanations import evaluate_model
from benchmarks.representation import measure_leakage_auc
from benchmarks.studies import prepare_study, run_over_seeds
from evenhand.core.evaluation.changes import compute_change_mask
from evenhand.core.parameters.targets import Targets
from evenhand.core.training.reconstruction.trainer import train_reconstruction

SEEDS = range(3)
CLASSIFIER_VARIANTS: dict[str, dict[str, Any]] = {
    "Default": {},
    "No L_rec": {"lambda_rec": 0},
    "No L_adv": {"lambda_1": 0},
    "No L_local": {"lambda_2": 0},
    "None of those three": {"lambda_rec": 0, "lambda_1": 0, "lambda_2": 0},
    "L_local as Eq. 9's norm": {"local_form": "norm"},
    "2 folds": {"folds": 2},
    "5 folds": {"folds": 5},
}
RECONSTRUCTION_VARIANTS: dict[str, dict[str, Any]] = {
    "Default": {},
    "No L_AE": {"beta_1": 0},
    "No L_Proto": {"beta_2": 0},
    "No L_DS": {"beta_3": 0},
    "No L_Equal": {"beta_4": 0},
    "No L_Pred": {"beta_5": 0},
}


def evaluate_classifier(variant: str, seed: int) -> dict[str, float]:
    study = prepare_study("Adult", seed)
    model = study.fit_classifier(
        Targets(max_parity_gap=0.02), **CLASSIFIER_VARIANTS[variant]
    ).selected
    gaps = study.measure_test_gaps(model.predict(study.test.encoded).decisions[None]).iloc[0]
    non_test_latents = model.predict_latent(study.encoder.encode(study.non_test.features))
    return {
        "Accuracy (%)": 100 * gaps["accuracy"],
        "Parity gap": gaps["parity_gap"],
        "Leakage of z": measure_leakage_auc(
            study, non_test_latents, model.predict_latent(study.test.encoded), seed
        ),
    }


def evaluate_reconstruction(variant: str, seed: int) -> dict[str, float]:
    study = prepare_study("Adult", seed)
    parameters = study.parameters.reconstruction.replace(**RECONSTRUCTION_VARIANTS[variant])
    model = train_reconstruction(study.encoder, study.train, study.validation, parameters, seed)
    original = study.test.dataset.features
    reconstructed = model.reconstruct(original)
    changed = {"Cells changed (%)": 100 * compute_change_mask(original, reconstructed).mean()}
    return (
        evaluate_model(model.classifier, study, study.encoder.encode(reconstructed), seed) | changed
    )


def make_classifier_table() -> dict[str, pd.DataFrame]:
    return {"ablation-classifier": _average_variants(evaluate_classifier, CLASSIFIER_VARIANTS)}


def make_reconstruction_table() -> dict[str, pd.DataFrame]:
    means = _average_variants(evaluate_reconstruction, RECONSTRUCTION_VARIANTS)
    return {"ablation-reconstruction": means}


def _average_variants(
    evaluate: Callable[[str, int], dict[str, float]], variants: Collection[str]
) -> pd.DataFrame:
    runs = run_over_seeds(evaluate, [(variant,) for variant in variants], SEEDS)
    means = pd.DataFrame([pd.DataFrame(run).mean() for run in runs], list(variants))
    return means.reset_index(names="Variant")
