"""The `estimator` of a `Reconstructor` as the frozen model f of training."""

import sys
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_regressor

from evenhand.core.data.parsing import TableParser
from evenhand.core.exceptions import InputError
from evenhand.core.models.decision import DecisionRule
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.preprocessing.encoder import EncodedFeatures, Encoder
from evenhand.core.tasks import Task
from evenhand.core.utils.names import match_names
from evenhand.estimators.base import accept_synthetic_rows
from evenhand.estimators.estimator_adapter import (
    OUTPUT_METHODS,
    EstimatorAdapter,
    check_estimator_fitted,
    is_booster,
)
from evenhand.estimators.labels import (
    Labels,
    infer_labels,
    read_class_labels,
    read_outcomes,
    read_regression_labels,
)
from evenhand.estimators.model_inputs import read_model_input

if TYPE_CHECKING:
    from evenhand.core.training.reconstruction.frozen_models import FrozenModel

# A surrogate learns from calls × masks × rows mixed rows, with fewer rows in a wide table.
CALL_COUNT, MASK_COUNT, ORIGINAL_MASK_COUNT = 16, 16, 2
MAX_CALL_ROWS, MIN_CALL_ROWS, MAX_CALL_VALUES = 600, 50, 20_000
PROBE_ROW_COUNT = 5000


def is_torch_module(estimator: Any) -> bool:
    """Return whether `estimator` is a `torch.nn.Module`, without importing PyTorch."""
    return "torch" in sys.modules and isinstance(estimator, sys.modules["torch"].nn.Module)


def read_estimator_labels(estimator: Any, y: Any, pos_label: Any) -> Labels:
    """Validate `estimator`, and return `y` for its task. `pos_label` defaults to the last class."""
    if not is_torch_module(estimator):
        _check_estimator(estimator)
        if isinstance(estimator, BaseEstimator) and is_regressor(estimator):
            return read_regression_labels(y)
    if pos_label is None and len(classes := read_outcomes(y)[1]) == 2:
        pos_label = classes[1]
    return (read_class_labels if hasattr(estimator, "classes_") else infer_labels)(y, pos_label)


def check_module_inputs(frame: pd.DataFrame) -> None:
    """Raise InputError unless every value of `frame` is a finite number."""
    for name, column in frame.items():
        if column.dtype.kind not in "biuf" or not np.isfinite(column.to_numpy(float)).all():
            raise InputError(
                f"A PyTorch module gets X as one tensor, but column {name!r} has text or missing "
                "values. Pass X as the module takes it, or wrap the module and its preprocessing "
                "in an object with predict_proba."
            )


def freeze_module(
    module: Any, encoder: Encoder, train: EncodedDataset, labels: Labels
) -> "FrozenModel":
    """Return a copy of `module` in evaluation mode, whose outputs are the task's logits."""
    from evenhand.core.training.reconstruction.user_modules import freeze_user_module

    indices = _match_classes(module, labels.classes, train, labels).output_indices
    class_indices = [1 - indices, indices] if isinstance(indices, int) else list(indices)
    probe = train.dataset.features.take(slice(PROBE_ROW_COUNT))
    return freeze_user_module(module, encoder, probe, _fit_task(train), class_indices)


def imitate_estimator(
    estimator: Any,
    X: Any,
    frame: pd.DataFrame,
    encoder: Encoder,
    train: EncodedDataset,
    labels: Labels,
    step_count: int,
    seed: int,
    device: str,
) -> "FrozenModel":
    """Return a surrogate of `estimator`, which is called on mixtures of two rows of `X`.

    `frame` is `X` as a DataFrame. The estimator gets tables of the container and dtypes of `X`.
    """
    from evenhand.core.training.reconstruction.frozen_models import FrozenNetwork
    from evenhand.core.training.reconstruction.surrogate import fit_surrogate

    task, table, rng = _fit_task(train), read_model_input(X), np.random.default_rng(seed)
    model_classes = np.asarray(getattr(estimator, "classes_", labels.classes)).tolist()
    adapter = _match_classes(estimator, model_classes, train, labels)
    parser, names = TableParser(train.dataset.metadata.schema_.columns), frame.columns.tolist()
    positions = [names.index(name) for name in match_names(encoder.names, names)]
    row_count = int(np.clip(MAX_CALL_VALUES // len(names), MIN_CALL_ROWS, MAX_CALL_ROWS))
    sampled = np.resize(rng.permutation(len(frame)), 2 * CALL_COUNT * row_count)
    sampled = rng.permutation(sampled)
    parsed = parser.parse(frame.iloc[sampled], check_ranges=False, is_entire_table=True)
    encoded = encoder.encode(parsed.features)

    def predict_logits(rows: Any, count: int) -> np.ndarray:
        with accept_synthetic_rows():
            logits = adapter.compute_logits(rows, count, task).reshape(count, -1)
        return logits - logits.mean(1, keepdims=True) if task.output_shape else logits

    batches, logits = [], []
    for first, second in np.arange(len(sampled)).reshape(CALL_COUNT, 2, row_count):
        masks = rng.random((MASK_COUNT, len(names))) < rng.random((MASK_COUNT, 1))
        masks[:ORIGINAL_MASK_COUNT] = [[True], [False]]
        rows = table.take(sampled[first]).make_coalition_table(table.take(sampled[second]), masks)
        logits.append(predict_logits(rows, MASK_COUNT * row_count))
        sources = np.where(masks[:, positions], first[:, None, None], second[:, None, None])
        arrays = (encoded.index, encoded.value)
        batches.append(
            EncodedFeatures(*(np.take_along_axis(a, np.vstack(sources), 0) for a in arrays))
        )
    targets, mixed = np.vstack(logits), EncodedFeatures.concat(batches)
    if not np.isfinite(targets).all():
        raise InputError("estimator must give a finite output for every row of X.")

    threshold = 0.0
    if task.name == "binary" and hasattr(estimator, "predict") and not is_booster(estimator):
        probe = table.take(sampled[:PROBE_ROW_COUNT])
        with accept_synthetic_rows():
            decisions = estimator.predict(_copy_rows(probe))
        is_favourable = np.ravel(decisions) == model_classes[adapter.output_indices]
        probe_logits = predict_logits(_copy_rows(probe), len(probe))[:, 0]
        if ((probe_logits > 0) != is_favourable).any():
            threshold = float(np.quantile(probe_logits, 1 - is_favourable.mean()))
    rule = DecisionRule(threshold, task)
    return FrozenNetwork(fit_surrogate(encoder, rule, mixed, targets, step_count, seed, device))


def _copy_rows(rows: Any) -> Any:
    """Return a `ModelInput` in its container. `make_copy` would ignore a previous `take`."""
    return rows.make_coalition_table(rows, np.ones((1, len(rows.column_names)), bool))


def _check_estimator(estimator: Any) -> None:
    check_estimator_fitted(estimator, "Fit it first.")
    if isinstance(estimator, type) or not any(hasattr(estimator, name) for name in OUTPUT_METHODS):
        raise InputError(
            "estimator must be a torch.nn.Module, or a fitted model with predict_proba, "
            f"decision_function or predict. Got {type(estimator).__name__}."
        )


def _fit_task(train: EncodedDataset) -> Task:
    return train.dataset.metadata.make_task().fit(np.asarray(train.dataset.labels))


def _match_classes(
    estimator: Any, classes: list[Any], train: EncodedDataset, labels: Labels
) -> EstimatorAdapter:
    """Return the adapter of `estimator`, whose outputs are for `classes`, for the task of y."""
    if labels.task == "regression":
        return EstimatorAdapter(estimator, None)
    is_multiclass = labels.task == "multiclass"
    own_classes = train.dataset.metadata.classes if is_multiclass else None
    return EstimatorAdapter(estimator, classes).match_classes(
        own_classes or labels.classes, labels.pos_label, allow_subset=is_multiclass
    )
