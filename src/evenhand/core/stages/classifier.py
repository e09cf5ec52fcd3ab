"""Train the fair classifier: step I, step II and the selection of a candidate."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evenhand.core.data.dataset import Dataset
    from evenhand.core.models.classifier import FairModel
    from evenhand.core.parameters.decision import DecisionParameters
    from evenhand.core.parameters.disentanglement import DisentanglementParameters
    from evenhand.core.parameters.targets import Targets
    from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
    from evenhand.core.preprocessing.encoder import Encoder
    from evenhand.core.training.classifier.published import (
        PublishedStepOne,
        PublishedStepTwo,
    )
    from evenhand.core.training.classifier.step_one import StepOneResult
    from evenhand.core.training.classifier.step_two import StepTwoResult

    type StepOne = StepOneResult | PublishedStepOne
    type StepTwo = StepTwoResult | PublishedStepTwo


def check_named_columns(dataset: Dataset, targets: Targets, decision: DecisionParameters) -> None:
    """Raise InputError for a monotone column or a reference group that `dataset` lacks."""
    from evenhand.core.constraints import (
        build_groupings,
        find_reference_index,
        list_constrained_groups,
    )
    from evenhand.core.data.named_columns import check_monotone_columns

    check_monotone_columns(decision.monotone, dataset.metadata.schema_)
    for grouping in build_groupings(targets, dataset.metadata.sensitive):
        find_reference_index(grouping, list_constrained_groups(dataset.metadata, grouping))


def train_step_one(
    encoder: Encoder,
    train: EncodedDataset,
    validation: EncodedDataset,
    targets: Targets,
    decision: DecisionParameters,
    parameters: DisentanglementParameters,
    seed: int,
    device: str,
) -> StepOne:
    """Step I: estimate the label and the groups out of fold."""
    from evenhand.core.training.classifier.published import PublishedStepOne
    from evenhand.core.training.classifier.step_one import run_step_one

    if parameters.recipe == "published":
        rows = train.concat([train, validation])
        return PublishedStepOne.train(encoder, rows, targets, decision, parameters, seed, device)
    return run_step_one(encoder, train, validation, targets, decision, parameters, seed, device)


def train_step_two(
    step_one: StepOne, parameters: DisentanglementParameters, seed: int, device: str
) -> StepTwo:
    """Step II: solve for the multipliers, and distil the corrected scores."""
    from evenhand.core.training.classifier.published import PublishedStepOne
    from evenhand.core.training.classifier.step_two import run_step_two

    if isinstance(step_one, PublishedStepOne):
        return step_one.train_step_two(parameters, seed, device)
    return run_step_two(step_one, parameters, seed, device)


def select_model(
    step_one: StepOne,
    step_two: StepTwo,
    targets: Targets,
    decision: DecisionParameters,
    seed: int,
    with_reasons: bool = True,
) -> FairModel:
    """Select a candidate under `targets`, without the test rows."""
    from evenhand.core.training.classifier import final_model, published
    from evenhand.core.training.reason_basis import fit_reason_basis

    if isinstance(step_two, published.PublishedStepTwo):
        model = step_two.assemble_model(targets, decision, seed)
    else:
        assert not isinstance(step_one, published.PublishedStepOne)
        model = final_model.select_model(step_one, step_two, targets, decision, seed)
    if not with_reasons:
        return model
    return replace(model, reason_basis=fit_reason_basis(model.selected, step_one.rows))


def describe_inactive_weights(
    model: FairModel, parameters: DisentanglementParameters
) -> str | None:
    """Return a warning if the user set parameters of Eq. 11 that did not act on `model`."""
    if model.frontier["chosen"].iloc[0]:
        return parameters.describe_inactive(
            "the classifier: the selected candidate is unconstrained, and skips step II. The "
            "published recipe trains Eq. 11 whatever the targets"
        )
    return parameters.describe_inactive_neighbours()


def fit_classifier(
    encoder: Encoder,
    train: EncodedDataset,
    validation: EncodedDataset,
    targets: Targets,
    decision: DecisionParameters,
    parameters: DisentanglementParameters,
    seed: int,
    device: str,
    with_reasons: bool = True,
) -> FairModel:
    """Run step I, step II and the selection. `with_reasons=False` omits the basis of reasons."""
    rows = (encoder, train, validation)
    step_one = train_step_one(*rows, targets, decision, parameters, seed, device)
    step_two = train_step_two(step_one, parameters, seed, device)
    return select_model(step_one, step_two, targets, decision, seed, with_reasons)
