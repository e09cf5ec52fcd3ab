"""Cross-validate the classifier over all rows, where the test split is too small for a verdict."""

from __future__ import annotations

from typing import TYPE_CHECKING

from evenhand.core.stages.classifier import fit_classifier
from evenhand.core.stages.preprocessing import fit_encoding

if TYPE_CHECKING:
    from collections.abc import Sequence

    import numpy as np

    from evenhand.core.evaluation.cross_validation import CrossValidation
    from evenhand.core.models.classifier import FairModel
    from evenhand.core.models.protocols import Predictions
    from evenhand.core.parameters.decision import DecisionParameters
    from evenhand.core.parameters.disentanglement import DisentanglementParameters
    from evenhand.core.parameters.encoding import EncodingParameters
    from evenhand.core.parameters.targets import Targets
    from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
    from evenhand.core.stages.classifier import StepOne, StepTwo

MIN_TEST_ROWS, FOLD_COUNT = 300, 5
MIN_THREADED_VALUES = 50_000  # With fewer, threads only contend for the interpreter.


def needs_cross_validation(test_row_count: int, has_test_table: bool, targets: Targets) -> bool:
    """Return whether cross-validated predictions replace those of the test rows.

    A test table is the user's choice of rows, and `confidence` is about one frozen model.
    """
    return test_row_count < MIN_TEST_ROWS and not has_test_table and targets.confidence is None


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
) -> CrossValidation | None:
    """Return a held-out prediction for every row, or None unless `needs_cross_validation`.

    Each fold repeats the whole fit of `model`, from the encoder to the selection.
    """
    from dataclasses import replace

    import numpy as np

    from evenhand.core.data.dataset import Dataset, Split
    from evenhand.core.data.splitting import assign_folds
    from evenhand.core.evaluation.cross_validation import CrossValidation
    from evenhand.core.nn.optimisation import resolve_device
    from evenhand.core.nn.threads import limit_to_one_thread, map_torch_threads
    from evenhand.core.preprocessing.encoded_dataset import EncodedDataset

    if not needs_cross_validation(len(test), test.dataset.metadata.has_test_table, targets):
        return None
    dataset = Dataset.concat([step_one.rows.dataset, test.dataset])
    if not step_one.constraints:
        predictions = _reuse_step_one_predictions(step_two, model, test)
        return CrossValidation(dataset, parameters.folds, predictions, predictions)
    folds = assign_folds(dataset.strata, dataset.groups, FOLD_COUNT, seed, dataset.entities)
    fold_decision = decision.replace(candidate=None)

    def predict_fold(fold: int) -> tuple[Predictions, Predictions]:
        splits = np.where(folds == fold, Split.TEST, Split.TRAIN).astype(np.int8)
        fold_dataset = replace(dataset, splits=splits)
        encoder = fit_encoding(fold_dataset, encoding)
        rows = EncodedDataset(fold_dataset, encoder.encode(dataset.features))
        train, validation, held_out = (rows.take(np.flatnonzero(splits == s)) for s in Split)
        settings = (targets, fold_decision, parameters, seed, device)
        fold_model = fit_classifier(encoder, train, validation, *settings, with_reasons=False)
        selected = fold_model.selected
        if decision.candidate is not None:
            # A fold has a frontier of its own, on which the index would mean another candidate.
            strength = model.frontier["strength"].iloc[decision.candidate]
            distances = (fold_model.frontier["strength"] - strength).abs()
            selected = fold_model.build_candidate(int(distances.argmin()))
        return selected.predict(held_out.encoded), fold_model.baseline.predict(held_out.encoded)

    # Only one thread at a time can capture a CUDA graph.
    value_count = len(dataset) * len(dataset.features.columns)
    if value_count >= MIN_THREADED_VALUES and resolve_device(device) == "cpu":
        results = map_torch_threads(predict_fold, range(FOLD_COUNT))
    else:
        with limit_to_one_thread():
            results = [predict_fold(fold) for fold in range(FOLD_COUNT)]
    selected, baseline = zip(*results, strict=True)
    row_indices = np.argsort(np.argsort(folds, kind="stable"))
    return CrossValidation(
        dataset,
        FOLD_COUNT,
        _concatenate_predictions(selected, row_indices),
        _concatenate_predictions(baseline, row_indices),
    )


def _reuse_step_one_predictions(
    step_two: StepTwo, model: FairModel, test: EncodedDataset
) -> Predictions:
    """Return step I's out-of-fold predictions, followed by those of `model` for the test rows.

    Without a constraint no candidate is selected, so these rows need no further fit.
    """
    from evenhand.core.models.protocols import Predictions
    from evenhand.core.training.classifier.step_two import StepTwoResult

    assert isinstance(step_two, StepTwoResult)  # The published recipe always has constraints.
    candidate = step_two.path.evaluate(0)
    logits = step_two.path.compute_logits(candidate)
    held_out = model.baseline.predict(test.encoded)
    decisions = model.task.decide(logits, candidate.threshold).astype(held_out.decisions.dtype)
    return _concatenate_predictions([Predictions(decisions, logits), held_out])


def _concatenate_predictions(
    parts: Sequence[Predictions], row_indices: np.ndarray | slice = slice(None)
) -> Predictions:
    import numpy as np

    from evenhand.core.models.protocols import Predictions

    return Predictions(*(np.concatenate(field)[row_indices] for field in zip(*parts, strict=True)))
