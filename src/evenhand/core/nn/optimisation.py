"""The optimiser, schedule and mini-batches that every training loop uses."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from evenhand.core.exceptions import InputError
from evenhand.core.nn.cuda_graphs import LearningRateFactor
from evenhand.core.utils.progress import track_steps


def resolve_device(device: str) -> str:
    """Return "cpu" or "cuda"; raise InputError if `device` is unknown or unavailable."""
    if device not in ("cpu", "cuda", "auto"):
        raise InputError(f"device is {device!r}. Use 'cpu', 'cuda' or 'auto'.")
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("device is 'cuda', but PyTorch finds no CUDA device. Use 'cpu' or 'auto'.")
    return device


def spawn_seeds(seed: int, count: int) -> list[int]:
    """Return `count` independent seeds. A larger `count` extends the list without changing it."""
    return np.random.SeedSequence(seed).generate_state(count).tolist()


@dataclass(frozen=True)
class Schedule:
    """The length, batch size and AdamW settings of one training loop."""

    step_count: int
    batch_size: int = 512
    learning_rate: float = 0.004
    # "stepped" is Gurovich et al.'s: the learning rate falls tenfold after each 30% of the steps.
    decay: Literal["linear", "stepped"] = "linear"
    momentum: float = 0.9
    weight_decay: float = 0.0

    def compute_learning_rate_factor(self, step: int) -> float:
        """Return the learning rate at `step` as a fraction of the initial one."""
        progress = step / self.step_count
        return 1 - progress if self.decay == "linear" else 0.1 ** int(progress / 0.3)

    def iterate_batches(
        self, row_count: int, seed: int, title: str, device: str | torch.device = "cpu"
    ) -> Iterator[tuple[float, Tensor]]:
        """Yield each step's learning rate factor and row indices, reshuffled every epoch."""
        rng, batch_size = np.random.default_rng(seed), min(self.batch_size, row_count)
        for step in track_steps(self.step_count, title):
            start = step % (row_count // batch_size) * batch_size
            if start == 0:
                order = torch.as_tensor(rng.permutation(row_count)).to(device, non_blocking=True)
            yield self.compute_learning_rate_factor(step), order[start : start + batch_size]


class Optimiser:
    """Fused AdamW. Its update is elementwise, so members stay independent.

    The functional form avoids the two seconds that `torch.optim.AdamW` spends importing a compiler.
    """

    def __init__(self, modules: Iterable[nn.Module], schedule: Schedule) -> None:
        self.schedule = schedule
        self.weights: list[Tensor] = [
            weight for module in modules for weight in module.parameters() if weight.requires_grad
        ]
        # The weights become views of one tensor, so that an update is one call.
        self.flat_weights = torch.cat([weight.detach().flatten() for weight in self.weights])
        views = self.flat_weights.split([weight.numel() for weight in self.weights])
        for weight, view in zip(self.weights, views, strict=True):
            weight.data = view.view_as(weight)
        self.exp_avg = torch.zeros_like(self.flat_weights)
        self.exp_avg_sq = torch.zeros_like(self.flat_weights)
        self.step_count = self.flat_weights.new_zeros((), dtype=torch.float32)
        self.penalties: list[tuple[int, float]] = []

    def add_penalty(self, weight: Tensor, factor: float) -> None:
        """Add `factor` times half the squared norm of `weight` to every later loss."""
        self.penalties.append((next(i for i, w in enumerate(self.weights) if w is weight), factor))

    def step(self, losses: Tensor, learning_rate_factor: LearningRateFactor) -> None:
        """Take one gradient step on `losses` (members,)."""
        gradients = torch.autograd.grad(losses.sum(), self.weights, materialize_grads=True)
        for index, factor in self.penalties:
            gradients[index].add_(self.weights[index].detach(), alpha=factor)
        adam(
            [self.flat_weights],
            [torch.cat([gradient.flatten() for gradient in gradients])],
            [self.exp_avg],
            [self.exp_avg_sq],
            [],
            [self.step_count],
            fused=True,
            decoupled_weight_decay=True,
            amsgrad=False,
            beta1=self.schedule.momentum,
            beta2=0.999,
            lr=self.schedule.learning_rate * learning_rate_factor,
            weight_decay=self.schedule.weight_decay,
            eps=1e-8,
            maximize=False,
        )
