"""Gurovich et al.'s experiments: many settings of the loss terms, trained as one ensemble."""

from typing import NamedTuple

import numpy as np
import sklearn.ensemble  # noqa: F401  Imported before a job starts, so threadpool_limits covers it.
from pydantic import BaseModel, Field, field_serializer

from evenhand.core.data.dataset import Dataset
from evenhand.core.metrics.probes import measure_leakage
from evenhand.core.models.decision import DecisionRule
from evenhand.core.models.members import MemberConfig
from evenhand.core.nn.network import predict_in_batches
from evenhand.core.nn.optimisation import spawn_seeds
from evenhand.core.parameters.disentanglement import TrainerParameters
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.parameters.representation import RepresentationParameters
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.stages.preprocessing import prepare_splits
from evenhand.core.training.auxiliary import train_attribute_network
from evenhand.core.training.disentanglement.trainer import train_ensemble
from evenhand.reproduction.default_recipe import train_default_classifier, train_default_members
from evenhand.reproduction.jobs import Procedure, Records
from evenhand.reproduction.outcomes import measure_outcomes

# In the order in which the archive's digests hashed them.
HASHED_KEYS = [
    "lambda_rec",
    "lambda_1",
    "lambda_2",
    "neighbours",
    "local_form",
    "confusion",
    "sketch_size",
    "tracking_rate",
    "teachers",
    "hidden",
    "code_size",
    "head",
    "dropout",
    "standardise",
    "epochs",
    "min_steps",
    "max_steps",
    "tuning_share",
    "stop_early",
    "batch_size",
    "hiding_rows",
    "hiding_every",
    "adversary_steps",
    "learning_rate",
    "decay",
    "momentum",
    "weight_decay",
]
# Hashed with these values, although the trainer has no such parameters.
ARCHIVED_VALUES = {"tracking_rate": 0.05, "teachers": 0}
PROBE_TEST_RATIO = 4  # A probe's test rows per training row.


class LossSetting(NamedTuple):
    """The enabled loss terms, as in Table 1. The field names are keys of the archived records."""

    lambda_3: float
    rec: bool = True
    adv: bool = True
    local: bool = True
    match: bool = True  # Only a key of the records: no recipe uses L_match.
    bound: float | None = None  # The target parity gap of a `FairClassifier`.

    @property
    def is_plain(self) -> bool:
        return not (self.rec or self.adv or self.local)


class TrainingConfig(BaseModel, frozen=True):
    """The settings that all members of a recipe's ensemble share.

    With `representation`, the default trainer takes only the λ values and K of `disentanglement`.
    """

    disentanglement: TrainerParameters = Field(serialization_alias="engine")
    encoding: EncodingParameters
    lambda_match: float = 0.0  # Only a hashed key.
    representation: RepresentationParameters | None = Field(
        None, exclude_if=lambda value: not value
    )

    @field_serializer("disentanglement")
    def _serialise_hashed_keys(self, parameters: TrainerParameters) -> dict[str, object]:
        values = parameters.model_dump(by_alias=True) | ARCHIVED_VALUES
        return {key: values.pop(key) for key in HASHED_KEYS} | values

    def make_member_config(
        self, setting: LossSetting, seed: int, attribute_model_index: int
    ) -> MemberConfig:
        return MemberConfig(
            seed=seed,
            attribute_model_index=attribute_model_index,
            lambda_rec=self.disentanglement.lambda_rec * setting.rec,
            lambda_1=self.disentanglement.lambda_1 * setting.adv,
            lambda_2=self.disentanglement.lambda_2 * setting.local,
            lambda_3=setting.lambda_3,
        )


class SweepConfig(BaseModel, frozen=True):
    """An ensemble with one member for each of `seeds` and each of `settings`.

    The first `probe_rows` held-out rows train the probe, and are excluded from every metric.
    """

    recipe: TrainingConfig
    settings: tuple[LossSetting, ...]
    seeds: tuple[int, ...]
    probe_rows: int = 0
    probe_raw: bool = False
    device: str = "cpu"
    tags: dict[str, str | float] = {}


def run_sweep(dataset: Dataset, config: SweepConfig) -> Records:
    """Return a record per member and, if `config.probe_raw`, records for the raw features."""
    first_seed = config.seeds[0]
    encoder, train, validation, held_out = prepare_splits(dataset, config.recipe.encoding)
    test = held_out.take(np.arange(config.probe_rows, len(held_out)))
    probe_row_count = min((1 + PROBE_TEST_RATIO) * config.probe_rows, len(held_out))
    probe_data = held_out.take(np.arange(probe_row_count))
    cases = [(index, setting) for index in range(len(config.seeds)) for setting in config.settings]
    # The representation's trainer on L_y alone gives one rounded score, not a plain classifier.
    classifiers = [
        (index, setting)
        for index, setting in cases
        if setting.bound is not None or (config.recipe.representation and setting.is_plain)
    ]
    cases = [case for case in cases if case not in classifiers]
    members = [
        config.recipe.make_member_config(setting, spawn_seeds(config.seeds[index], 2)[1], index)
        for index, setting in cases
    ]
    ensemble_seed, parameters = spawn_seeds(first_seed, 3)[2], config.recipe.disentanglement
    if representation := config.recipe.representation:
        latents, logits = train_default_members(
            train.dataset,
            validation.dataset,
            held_out.dataset,
            members,
            representation,
            config.recipe.encoding,
            ensemble_seed,
            config.device,
        )
        latents, logits = latents[:, :probe_row_count], logits[:, config.probe_rows :]
    else:
        non_test = EncodedDataset.concat([train, validation])
        attribute_seeds = [spawn_seeds(seed, 1)[0] for seed in config.seeds]
        attribute_network = train_attribute_network(
            encoder, non_test, validation, parameters, attribute_seeds, config.device
        )
        network = train_ensemble(
            attribute_network, non_test, members, parameters, ensemble_seed, config.device
        )
        latents = predict_in_batches(
            network.compute_latent, held_out.encoded.take(slice(probe_row_count or 1))
        )
        logits = predict_in_batches(network, test.encoded)[..., 0]
    decisions, all_latents = [*DecisionRule().decide(logits)], [*latents]
    for index, setting in classifiers:
        training = (setting.bound, parameters.max_steps, config.seeds[index], config.device)
        model = train_default_classifier(encoder, train, validation, *training)
        decisions.append(model.predict(test.encoded).decisions == 1)
        all_latents.append(model.predict_latent(held_out.encoded.take(slice(probe_row_count or 1))))
    records: Records = [
        {"kind": "sweep", "seed": config.seeds[seed_index], **setting._asdict()}
        | measure_outcomes(member_decisions, test)
        for (seed_index, setting), member_decisions in zip(
            cases + classifiers, decisions, strict=True
        )
    ]

    def evaluate_probe(values: np.ndarray) -> dict[str, float]:
        fit_values, test_values = np.split(values, [config.probe_rows])
        fit_groups, test_groups = np.split(
            probe_data.dataset.constrained_groups, [config.probe_rows]
        )
        leakage = measure_leakage(
            fit_values, fit_groups, test_values, test_groups, seed=first_seed, max_rows=len(values)
        )
        accuracies = [probe["accuracy"] for probe in leakage["probes"].values()] if leakage else []
        return {"attribute_accuracy": max(accuracies, default=np.nan)}

    if config.probe_rows:
        for record, z in zip(records, all_latents, strict=True):
            record |= evaluate_probe(z) | {"spread": float(z.std(0).mean())}
    if config.probe_raw:
        frame = probe_data.dataset.features.to_frame().astype(float)
        frames = {"all": frame, "blind": frame.drop(columns=dataset.sensitive.columns)}
        records += [
            {"kind": "raw", "seed": first_seed, "columns": name} | evaluate_probe(table.values)
            for name, table in frames.items()
        ]
    return [config.tags | record for record in records]


SWEEP = Procedure(run_sweep)
