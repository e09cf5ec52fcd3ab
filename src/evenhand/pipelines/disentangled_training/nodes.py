from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from evenhand.core.stages import classifier as classifier_stages
from evenhand.core.stages import cross_validation as cross_validation_stages
from evenhand.core.stages import representation as representation_stages

if TYPE_CHECKING:
    import pandas as pd

    from evenhand.core.models.classifier import FairModel
    from evenhand.core.models.representation import Representation
    from evenhand.core.parameters.decision import DecisionParameters
    from evenhand.core.parameters.disentanglement import DisentanglementParameters
    from evenhand.core.parameters.encoding import EncodingParameters
    from evenhand.core.parameters.representation import RepresentationParameters
    from evenhand.core.parameters.targets import Targets
    from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
    from evenhand.core.stages.classifier import StepOne, StepTwo
    from evenhand.datasets.cross_validation import OptionalCrossValidation

logger = logging.getLogger(__name__)


def select_model(
    step_one: StepOne,
    step_two: StepTwo,
    targets: Targets,
    decision: DecisionParameters,
    parameters: DisentanglementParameters,
    seed: int,
) -> tuple[FairModel, pd.DataFrame]:
    """Select a candidate without the test rows. Return the model and the table of candidates."""
    model = classifier_stages.select_model(step_one, step_two, targets, decision, seed)
    if warning := classifier_stages.describe_inactive_weights(model, parameters):
        logger.warning(warning)
    return model, model.frontier


def cross_validate_classifier(
    step_one: StepOne,
    step_two: StepTwo,
    model: FairModel,
    test: EncodedDataset,
    targets: Targets,
    decision: DecisionParameters,
    encoding: EncodingParameters,
    parameters: DisentanglementParameters,
    seed: int,
    device: str,
) -> OptionalCrossValidation:
    """On a small table, predict every row with a fit that did not see it. It changes no model."""
    from evenhand.datasets.cross_validation import OptionalCrossValidation

    return OptionalCrossValidation(
        cross_validation_stages.cross_validate_classifier(
            step_one, step_two, model, test, targets, decision, encoding, parameters, seed, device
        )
    )


def learn_representation(
    train: EncodedDataset,
    validation: EncodedDataset,
    encoding: EncodingParameters,
    parameters: RepresentationParameters,
    disentanglement: DisentanglementParameters,
    seed: int,
    device: str,
) -> Representation:
    """Train the fair representation on the training and validation rows."""
    from evenhand.core.data.dataset import Dataset

    dataset = Dataset.concat([train.dataset, validation.dataset])
    if warning := representation_stages.describe_inactive_weights(
        dataset, parameters, disentanglement
    ):
        logger.warning(warning)
    return representation_stages.learn_representation(
        dataset, encoding, parameters, seed, device, disentanglement
    )
