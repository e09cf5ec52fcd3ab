"""Two baselines of Gurovich et al.'s Fig. 2, run with Fairlearn on our splits and encoding."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from evenhand.core.data.dataset import Dataset
from evenhand.core.nn.layers import EnsembleRng
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.stages.preprocessing import prepare_splits
from evenhand.reproduction.jobs import Procedure, Records
from evenhand.reproduction.outcomes import measure_outcomes

REDUCTIONS, ADVERSARIAL = "Reductions (Agarwal et al.)", "Adversarial (Zhang et al.)"
BATCH_SIZE, HIDDEN_SIZE = 256, 32
PREDICTOR_LEARNING_RATE, ADVERSARY_LEARNING_RATE = 0.003, 0.03

# The constrained metric, the hyperparameter's value and the 0/1 predictions on the test rows.
BaselinePredictions = Iterator[tuple[str, float, np.ndarray]]


class BaselineConfig(BaseModel, frozen=True):
    seed: int
    encoding: EncodingParameters
    bounds: tuple[float, ...] = (0.01, 0.05)
    alphas: tuple[float, ...] = (1.0, 3.0)
    steps: int = 500
    tags: dict[str, str] = {}


def run_baselines(dataset: Dataset, config: BaselineConfig) -> Records:
    """Return a record for each baseline, hyperparameter value and constraint (DI or EO)."""
    encoder, train, validation, test = prepare_splits(dataset, config.encoding)
    non_test = EncodedDataset.concat([train, validation])
    non_test = non_test.take(np.random.default_rng(config.seed).permutation(len(non_test)))
    features = np.vstack(
        [encoder.to_dense(non_test.encoded), encoder.to_dense(test.encoded)], dtype=np.float32
    )
    baselines = {REDUCTIONS: _predict_reductions, ADVERSARIAL: _predict_adversarial}
    # "peer", "aim" and "strength" are the keys of the archived records.
    return [
        {**config.tags, "kind": "peer", "seed": config.seed, "peer": name, "aim": metric}
        | {"strength": hyperparameter, **measure_outcomes(predictions.astype(bool), test)}
        for name, predict in baselines.items()
        for metric, hyperparameter, predictions in predict(features, non_test.dataset, config)
    ]


def _predict_reductions(
    features: np.ndarray, train: Dataset, config: BaselineConfig
) -> BaselinePredictions:
    """Fit on the first `len(train)` rows of `features`, and predict the remaining rows."""
    from fairlearn.reductions import (
        DemographicParity,
        ExponentiatedGradient,
        TruePositiveRateParity,
    )

    # Fairlearn requires dense input and the learner is much faster on sparse input, so Fairlearn
    # receives row indices and the pipeline looks up the sparse rows.
    sparse_features = csr_array(features)
    train_indices, test_indices = np.split(np.arange(len(features))[:, None], [len(train)])
    learner = make_pipeline(
        FunctionTransformer(lambda row_indices: sparse_features[np.ravel(row_indices)]),
        LogisticRegression(solver="newton-cholesky", tol=1e-3),
    )
    constraints = {"parity_gap": DemographicParity, "opportunity_gap": TruePositiveRateParity}
    for metric, constraint in constraints.items():
        for bound in config.bounds:
            model = ExponentiatedGradient(
                learner,
                constraint(difference_bound=bound),
                sample_weight_name="logisticregression__sample_weight",
            ).fit(train_indices, train.labels, sensitive_features=train.groups)
            yield metric, bound, model.predict(test_indices, random_state=config.seed)


def _predict_adversarial(
    features: np.ndarray, train: Dataset, config: BaselineConfig
) -> BaselinePredictions:
    """Fit on the first `len(train)` rows of `features`, and predict the remaining rows."""
    train_features, test_features = np.split(features, [len(train)])
    constraints = {"parity_gap": "demographic_parity", "opportunity_gap": "equalized_odds"}
    for metric, constraint in constraints.items():
        for alpha in config.alphas:
            model = _fit_adversarial(train_features, train, constraint, alpha, config)
            yield metric, alpha, model.predict(test_features)


def _fit_adversarial(
    features: np.ndarray, train: Dataset, constraint: str, alpha: float, config: BaselineConfig
) -> Any:
    """Fit with a higher learning rate for the adversary and a decaying one for the predictor.

    With Fairlearn's equal and constant learning rates, training oscillates and does not converge.
    """
    from fairlearn.adversarial import AdversarialFairnessClassifier

    # Fairlearn seeds the global generator, so its state is restored on exit.
    with torch.random.fork_rng(devices=[]):
        rng = EnsembleRng([config.seed])
        predictor = _make_network(features.shape[1], rng)
        adversary = _make_network(1 + (constraint == "equalized_odds"), rng)
        batch_count = math.ceil(len(features) / BATCH_SIZE)
        epochs = math.ceil(config.steps / batch_count)
        optimiser = torch.optim.Adam(predictor.parameters(), PREDICTOR_LEARNING_RATE)
        scheduler = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, epochs * batch_count)
        return AdversarialFairnessClassifier(
            backend="torch",
            predictor_model=predictor,
            adversary_model=adversary,
            predictor_optimizer=optimiser,
            adversary_optimizer=torch.optim.Adam(adversary.parameters(), ADVERSARY_LEARNING_RATE),
            constraints=constraint,
            alpha=alpha,
            batch_size=BATCH_SIZE,
            epochs=epochs,
            shuffle=False,
            callbacks=[lambda *_, **__: scheduler.step()],
            random_state=config.seed,
        ).fit(features, train.labels, sensitive_features=train.groups)


def _make_network(input_size: int, rng: EnsembleRng) -> Any:
    hidden, output = torch.nn.Linear(input_size, HIDDEN_SIZE), torch.nn.Linear(HIDDEN_SIZE, 1)
    for layer in (hidden, output):
        for weight in layer.parameters():
            weight.data = rng.sample_uniform(layer.in_features**-0.5, *weight.shape)[0]
    return torch.nn.Sequential(hidden, torch.nn.LeakyReLU(), output, torch.nn.Sigmoid())


BASELINES = Procedure(run_baselines, ("fairlearn",), optional_module="fairlearn")
