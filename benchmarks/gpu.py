"""Training time on CUDA compared with one CPU core. Without CUDA there is no table."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch

from benchmarks import studies
from benchmarks.speed.timing import format_duration, time_call
from evenhand.core.models.decision import DecisionRule
from evenhand.core.nn.network import predict_in_batches
from evenhand.core.nn.threads import limit_to_one_thread
from evenhand.core.parameters.disentanglement import TrainerParameters
from evenhand.core.parameters.targets import Targets
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.training.auxiliary import train_attribute_network
from evenhand.core.training.disentanglement.trainer import train_ensemble
from evenhand.core.training.reconstruction.trainer import train_reconstruction
from evenhand.reproduction.sweeps import LossSetting, TrainingConfig

MEMBER_COUNTS = (8, 64, 256)
MIN_LAMBDA_3, MAX_LAMBDA_3 = 0.1, 1.0
# Trains on a device, and returns a function that computes the (models, rows) test decisions.
TrainFunction = Callable[[str], Callable[[], np.ndarray]]


@limit_to_one_thread()
def make_tables() -> dict[str, pd.DataFrame]:
    if not torch.cuda.is_available():
        return {}
    study = studies.prepare_study("Adult", 0)
    jobs = {
        "The classifier, parity 0.02": partial(_train_classifier, study, max_parity_gap=0.02),
        "The classifier, parity 0.02 and explanation 0.04": partial(
            _train_classifier, study, max_parity_gap=0.02, max_explanation_gap=0.04
        ),
        "The reconstruction": partial(_train_reconstruction, study),
        **{
            f"A sweep of {member_count} values of λ3": _prepare_sweep(study, member_count)
            for member_count in MEMBER_COUNTS
        },
    }
    with warnings.catch_warnings(action="ignore"):
        for warm_up in list(jobs.values())[1:3]:
            warm_up("cuda")
        return {"gpu": pd.DataFrame(_compare_devices(study, *job) for job in jobs.items())}


def _compare_devices(study: studies.Study, title: str, train: TrainFunction) -> dict[str, str]:
    predictors: list[Callable[[], np.ndarray]] = []
    times = [
        time_call(lambda d=device: predictors.append(train(d)), 1) for device in ("cpu", "cuda")
    ]
    decisions = [predict() for predict in predictors]
    gaps = [study.measure_test_gaps(device_decisions).mean() for device_decisions in decisions]
    return {
        "Job": title,
        "CPU": format_duration(times[0]),
        "CUDA": format_duration(times[1]),
        "Times faster": f"{times[0] / times[1]:.1f}",
        "Accuracy (%), CPU and CUDA": ", ".join(f"{100 * gap.accuracy:.2f}" for gap in gaps),
        "Parity gap": ", ".join(f"{gap.parity_gap:.3f}" for gap in gaps),
        "Same decision (%)": f"{100 * np.mean(decisions[0] == decisions[1]):.1f}",
    }


def _train_classifier(
    study: studies.Study, device: str, **targets: float
) -> Callable[[], np.ndarray]:
    on_device = replace(study, parameters=study.parameters.replace(device=device))
    model = on_device.fit_classifier(Targets.from_mapping(targets))
    return lambda: model.selected.predict(study.test.encoded).decisions[None]


def _train_reconstruction(study: studies.Study, device: str) -> Callable[[], np.ndarray]:
    inputs = study.encoder, study.train, study.validation
    model = train_reconstruction(*inputs, study.parameters.reconstruction, 0, device)
    return lambda: model.classifier.predict(
        model.reconstruct_encoded(study.test.encoded)
    ).decisions[None]


def _prepare_sweep(study: studies.Study, member_count: int) -> TrainFunction:
    """Return a function that trains an ensemble on Eq. 11, with a short schedule."""
    parameters = TrainerParameters()
    non_test = EncodedDataset.concat([study.train, study.validation])
    attribute_network = train_attribute_network(
        study.encoder, study.train, study.validation, parameters, [0]
    )
    config = TrainingConfig(disentanglement=parameters, encoding=study.encoder.parameters)
    members = [
        config.make_member_config(LossSetting(weight), seed, attribute_model_index=0)
        for seed, weight in enumerate(np.linspace(MIN_LAMBDA_3, MAX_LAMBDA_3, member_count))
    ]

    def train(device: str) -> Callable[[], np.ndarray]:
        network = train_ensemble(attribute_network, non_test, members, parameters, 0, device)
        return lambda: DecisionRule().decide(
            predict_in_batches(network, study.test.encoded)[..., 0]
        )

    return train
