"""Supervised training of an ensemble, with early stopping for each member."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from evenhand.core.data.dataset import Dataset
from evenhand.core.models.decision import DecisionRule
from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.models.mlp import NetworkConfig, get_member_axis
from evenhand.core.nn.cuda_graphs import LearningRateFactor, capture_cuda_graph
from evenhand.core.nn.layers import EnsembleRng, Inputs
from evenhand.core.nn.losses import compute_label_losses
from evenhand.core.nn.network import EnsembleNetwork, get_stored_key
from evenhand.core.nn.optimisation import Optimiser, Schedule, spawn_seeds
from evenhand.core.nn.threads import limit_to_one_thread
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.preprocessing.encoder import Encoder
from evenhand.core.tasks import Task

MAX_VALIDATION_ROWS = 10_000
# From logits (members, rows, outputs) and the rows' targets to each member's mean loss.
LossFunction = Callable[[Tensor, Tensor], Tensor]


def compute_label_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return L_y (Gurovich et al., Eq. 10), the binary cross-entropy. `labels` may be soft."""
    return (functional.softplus(logits[..., 0]) - labels * logits[..., 0]).mean(-1)


def compute_task_losses(task: Task, logits: Tensor, targets: Tensor) -> Tensor:
    """Return `Task.compute_losses` in PyTorch. Both tensors are (..., rows, outputs)."""
    return compute_label_losses(task, logits.mT, targets.mT).sum(-2)


def compute_weighted_loss(task: Task, logits: Tensor, targets: Tensor) -> Tensor:
    """Return each member's mean loss. The last column of `targets` is the row's weight."""
    return (compute_task_losses(task, logits, targets[:, :-1]) * targets[:, -1]).mean(-1)


def normalise_weights(dataset: Dataset) -> np.ndarray:
    """Return float32 sample weights of mean 1, also if `dataset` has none."""
    weights = np.ones(len(dataset)) if dataset.weights is None else dataset.weights
    return (weights / weights.mean()).astype(np.float32)


class BestCheckpoint:
    """Each member's weights at its lowest validation loss so far."""

    def __init__(self, network: EnsembleNetwork) -> None:
        self.current = dict(network.named_parameters())
        self.best = {name: weight.detach().clone() for name, weight in self.current.items()}
        self.losses = torch.tensor(torch.inf)

    def update(self, losses: Tensor) -> None:
        """Keep the current weights of the members whose `losses` are their lowest so far."""
        has_improved = losses < self.losses
        self.losses = torch.where(has_improved, losses, self.losses)
        for name, weight in self.current.items():
            member_axis = get_member_axis(get_stored_key(name))
            mask = has_improved.view([-1 if axis == member_axis else 1 for axis in range(3)])
            self.best[name] = torch.where(mask, weight.detach(), self.best[name])

    def restore(self) -> None:
        for name, weight in self.current.items():
            weight.data.copy_(self.best[name])


def fit_network(
    network: EnsembleNetwork,
    compute_loss: LossFunction,
    train: tuple[Inputs, Tensor],
    validation: tuple[Inputs, Tensor] | None,
    schedule: Schedule,
    seed: int,
    title: str,
) -> None:
    """Train `network` in place and freeze it, at its best weights on `validation` if given."""
    inputs, targets = train
    optimiser, checkpoint = Optimiser([network], schedule), BestCheckpoint(network)
    # Small tables reach their best loss within tens of steps, so the spacing is geometric.
    step_count = schedule.step_count
    validation_steps = set(np.geomspace(min(8, step_count), step_count, 16).round().astype(int))

    def train_step(learning_rate_factor: LearningRateFactor, row_indices: Tensor) -> None:
        logits = network(inputs.take(row_indices))
        losses = compute_loss(logits, targets.index_select(0, row_indices))
        optimiser.step(losses, learning_rate_factor)

    run_step = capture_cuda_graph(train_step, targets.device, network.head.generator)
    batches = schedule.iterate_batches(len(targets), seed, title, targets.device)
    for step, batch in enumerate(batches, start=1):
        run_step(*batch)
        if validation is not None and step in validation_steps:
            with torch.no_grad():
                checkpoint.update(compute_loss(network.eval()(validation[0]), validation[1]))
            network.train()
    if validation is not None:
        checkpoint.restore()
    network.freeze_body(inputs)
    network.requires_grad_(False)


def subsample_evenly(rows: EncodedDataset, max_rows: int = MAX_VALIDATION_ROWS) -> EncodedDataset:
    """Return at most `max_rows` of `rows`, selected with a constant stride."""
    stride = max(math.ceil(len(rows) / max_rows), 1)
    return rows.take(np.arange(0, len(rows), stride))


@limit_to_one_thread()
def train_classifier(
    encoder: Encoder,
    train: EncodedDataset,
    validation: EncodedDataset,
    schedule: Schedule,
    seed: int,
    device: str = "cpu",
    member_count: int = 1,
    config: NetworkConfig | None = None,
) -> EnsembleModel:
    """Return an unconstrained model of the label's task: the mean of `member_count` networks."""
    task = train.dataset.metadata.make_task().fit(np.asarray(train.dataset.labels))
    config = (config or NetworkConfig()).model_copy(update={"outputs": task.output_count})

    def to_tensors(rows: EncodedDataset) -> tuple[Inputs, Tensor]:
        labels = task.encode_labels(np.asarray(rows.dataset.labels))
        targets = np.column_stack([labels, normalise_weights(rows.dataset)])
        return Inputs.from_encoded(rows.encoded, device), torch.as_tensor(targets, device=device)

    rng = EnsembleRng(spawn_seeds(seed, member_count))
    network = EnsembleNetwork(encoder, config, rng).to(device)
    fit_network(
        network,
        partial(compute_weighted_loss, task),
        to_tensors(train),
        to_tensors(subsample_evenly(validation)) if len(validation) else None,
        schedule,
        seed,
        "Classifier",
    )
    model = network.to_model(np.full(member_count, 1 / member_count))
    return replace(model, decision_rule=DecisionRule(task=task))
