"""Step I as a stage: from the parameters to a problem, and its out-of-fold estimates."""

from dataclasses import dataclass, replace

import numpy as np

from evenhand.core.constraints import Constraint, build_constraints
from evenhand.core.data.named_columns import check_monotone_columns
from evenhand.core.data.splitting import assign_row_splits
from evenhand.core.exceptions import InputError
from evenhand.core.models.policy import DecisionPolicy
from evenhand.core.nn.optimisation import resolve_device, spawn_seeds
from evenhand.core.nn.threads import limit_to_one_thread
from evenhand.core.parameters.data import SplitParameters
from evenhand.core.parameters.decision import DecisionParameters
from evenhand.core.parameters.disentanglement import DisentanglementParameters
from evenhand.core.parameters.targets import Targets
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.preprocessing.encoder import Encoder
from evenhand.core.tasks import RegressionTask
from evenhand.core.training.classifier import certification
from evenhand.core.training.classifier.estimation import Estimates, fit_estimates
from evenhand.core.training.classifier.folds import Folds
from evenhand.core.training.classifier.rate_constraints import Margin, build_rate_constraints
from evenhand.core.training.classifier.supervision import COLLAPSE_FRACTION, Supervision
from evenhand.core.training.supervised import subsample_evenly
from evenhand.core.utils.names import match_names

MAX_FIT_ROWS = 500_000


@dataclass(frozen=True)
class StepOneResult:
    """The problem to solve, and step I's `estimates` on `rows`."""

    rows: EncodedDataset
    calibration: EncodedDataset | None  # held out to certify `confidence`
    constraints: list[Constraint]
    supervision: Supervision
    margin: Margin
    estimates: Estimates


@limit_to_one_thread()
def run_step_one(
    encoder: Encoder,
    train: EncodedDataset,
    validation: EncodedDataset,
    targets: Targets,
    decision: DecisionParameters,
    parameters: DisentanglementParameters,
    seed: int,
    device: str = "cpu",
) -> StepOneResult:
    """Estimate the label and the groups out of fold, on the training and validation rows."""
    split_seed, fold_seed, estimation_seed = spawn_seeds(seed, 3)
    if train.dataset.labels is None:
        raise InputError("A classifier needs labels, and none were given.")
    metadata, margin = train.dataset.metadata, Margin(targets.margin)
    check_monotone_columns(decision.monotone, metadata.schema_)
    constraints = [
        constraint
        for constraint in build_constraints(targets, metadata.sensitive, metadata.task)
        if constraint.limit != constraint.metric.inactive_limit
    ]
    if targets.confidence and constraints:
        rows = EncodedDataset.concat([train, validation])
        test_count = metadata.rows_read - metadata.rows_unlabelled - len(rows)
        rows, calibration = _hold_out_calibration_rows(rows, split_seed)
        held_out_count = min(len(calibration), test_count or len(calibration))
        margin = certification.compute_confidence_margin(
            targets.confidence, min(len(rows), MAX_FIT_ROWS), held_out_count
        )
        rows = subsample_evenly(rows, MAX_FIT_ROWS)
    else:
        rows, calibration = _sample_fit_rows(train, validation), None
    task = metadata.make_task().fit(np.asarray(rows.take_one_row_per_person().dataset.labels))
    if isinstance(task, RegressionTask) and rows.dataset.scores is not None:
        # The existing predictions may leave the labels' range, but an amount stays non-negative.
        is_amount = min(np.min(rows.dataset.scores), np.min(np.asarray(rows.dataset.labels))) >= 0
        task = replace(task, low=0.0 if is_amount else None, high=None)
    estimates = fit_estimates(
        encoder,
        rows,
        Folds.from_rows(encoder, train, rows, parameters.folds, fold_seed),
        [c for c in build_rate_constraints(constraints, rows.dataset, task) if c.pair_mask.any()],
        _read_directions(decision, encoder),
        parameters,
        estimation_seed,
        resolve_device(device),
        task,
    )
    supervision = Supervision(rows.dataset, task, DecisionPolicy.from_parameters(decision))
    if task.name == "binary" and not (
        decision.threshold or decision.selection_rate or decision.costs
    ):
        supervision = replace(supervision, policy=_resolve_default_policy(supervision, estimates))
    return StepOneResult(rows, calibration, constraints, supervision, margin, estimates)


def _sample_fit_rows(train: EncodedDataset, validation: EncodedDataset) -> EncodedDataset:
    """Return `subsample_evenly` of both splits, without a copy of all their rows."""
    stride = -(-(len(train) + len(validation)) // MAX_FIT_ROWS) or 1
    train_indices = np.arange(0, len(train), stride)
    validation_indices = np.arange(-len(train) % stride, len(validation), stride)
    return EncodedDataset.concat([train.take(train_indices), validation.take(validation_indices)])


def _hold_out_calibration_rows(
    rows: EncodedDataset, seed: int
) -> tuple[EncodedDataset, EncodedDataset]:
    dataset = rows.dataset
    split = SplitParameters(test=certification.CALIBRATION_FRACTION, validation=0)
    strata = dataset.metadata.make_task().stratify(np.asarray(dataset.labels))
    is_held_out = assign_row_splits(strata, dataset.groups, split, seed, dataset.entities) > 0
    return rows.take(np.flatnonzero(~is_held_out)), rows.take(np.flatnonzero(is_held_out))


def _read_directions(decision: DecisionParameters, encoder: Encoder) -> np.ndarray:
    """Return (columns,): 1 or -1 for a monotone column, and 0 for the others."""
    directions = np.zeros(len(encoder.columns), int)
    names = match_names(decision.monotone, encoder.names)
    for name, direction in zip(names, decision.monotone.values(), strict=True):
        directions[encoder.names.index(name)] = 1 if direction == "increasing" else -1
    return directions


def _resolve_default_policy(supervision: Supervision, estimates: Estimates) -> DecisionPolicy:
    """Return the default policy or, if that would be nearly constant, the outcome's rate."""
    policy, labels, weights = supervision.policy, supervision.labels, supervision.dataset.weights
    logits = estimates.folds.select_out_of_fold(estimates.label_logits)
    slope, intercept = supervision.calibrate(logits)
    selected = np.average(slope * logits + intercept > 0, weights=weights)
    favourable = float(np.average(labels, weights=weights))
    if min(selected, 1 - selected) >= 2 * COLLAPSE_FRACTION * min(favourable, 1 - favourable):
        return policy
    return replace(policy, selection_rate=favourable, is_automatic=True)
