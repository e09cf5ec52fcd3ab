"""The terms of Wang and Wu's Eq. 8 and 9. L_Equal (Eq. 7) is in `core.nn.losses`.

L_AE, L_DS and L_Reg are elementwise; a row's loss is their sum over its columns.
"""

import numpy as np
import torch
from torch import Tensor

from evenhand.core.data.dataset import Dataset
from evenhand.core.tasks import Task
from evenhand.core.training.supervised import compute_task_losses


def compute_autoencoder_loss(bin_changed: Tensor, value_delta: Tensor) -> Tensor:
    """Return L_AE (Eq. 4), the squared distance of encodings. A new bin flips two one-hot bits."""
    return 2 * bin_changed + value_delta.square()


def compute_feature_specific_loss(deviation: Tensor, up: Tensor, down: Tensor) -> Tensor:
    """Return L_DS (Eq. 6), quadratic as in the paper's text: a1 max(0, d)² + a2 min(0, d)²."""
    return torch.where(deviation > 0, up, down) * deviation.square()


def compute_regularisation_loss(deviation: Tensor) -> Tensor:
    """Return L_Reg (Eq. 9), the baseline's L1 + L2."""
    return deviation.abs() + deviation.square()


def compute_prediction_loss(task: Task, logits: Tensor, targets: Tensor) -> Tensor:
    """Return L_Pred (section V-C), the frozen f's loss. Both tensors are (..., outputs)."""
    return compute_task_losses(task, logits, targets)


def compute_drift_loss(frequency_deltas: Tensor, frequencies: Tensor) -> Tensor:
    """Return Pearson's χ² between the bin frequencies of X̂ and of X. It is not in the paper."""
    return (frequency_deltas.square() / frequencies.clamp(min=1e-4)).sum(-1)


def compute_excess_drift_loss(drifts: Tensor) -> Tensor:
    """Return the squared excess of cluster `drifts`, in units of their limits. Not in the paper."""
    return (drifts.abs() - 1).clamp(min=0).square().sum(-1)


def make_label_masks(dataset: Dataset) -> Tensor:
    """Return one-hot (labels, rows) masks. The labels of a regression are its deciles."""
    strata = dataset.metadata.make_task().stratify(np.asarray(dataset.labels))
    return torch.as_tensor(np.unique(strata)[:, None] == strata).float()


def find_prototypes(latents: Tensor, label_masks: Tensor, prototype_size: int) -> Tensor:
    """Return each label's mean of the H latent vectors nearest to its centroid (Algorithm 1).

    `latents` is (members, rows, latent size), `label_masks` is one-hot (labels, rows), and the
    result is (members, labels, latent size). A label with fewer than H = `prototype_size` rows uses
    all of them.
    """
    centroids = label_masks @ latents / label_masks.sum(1, keepdim=True).clamp(min=1)
    distances = (latents - label_masks.T @ centroids).square().sum(-1)[:, None]
    nearest = distances.masked_fill(label_masks == 0, torch.inf).topk(
        min(prototype_size, latents.shape[1]), largest=False, sorted=False
    )
    selected = latents.new_zeros(len(latents), *label_masks.shape)
    selected = selected.scatter_(2, nearest.indices, 1.0) * label_masks
    return selected @ latents / selected.sum(2, keepdim=True).clamp(min=1)


def compute_prototype_loss(latents: Tensor, label_masks: Tensor, prototype_size: int) -> Tensor:
    """Return L_Proto (Eq. 5): the (members,) mean squared distance to the label's prototype."""
    prototypes = find_prototypes(latents.detach(), label_masks, prototype_size)
    return (latents - label_masks.T @ prototypes).square().sum(-1).mean(-1)
