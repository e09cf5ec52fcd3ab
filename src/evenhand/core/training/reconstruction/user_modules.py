"""A user's PyTorch module as the frozen model f, whatever the form of its outputs."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from evenhand.core.columns.arrays import Features
from evenhand.core.exceptions import InputError
from evenhand.core.models.decision import DecisionRule
from evenhand.core.preprocessing.encoder import Encoder
from evenhand.core.tasks import RegressionTask, Task
from evenhand.core.training.reconstruction.frozen_models import FrozenModule, to_value_tensor

PROBABILITY_TOLERANCE = 1e-4


def freeze_user_module(
    module: nn.Module, encoder: Encoder, features: Features, task: Task, class_indices: list[int]
) -> FrozenModule:
    """Return a copy of `module`, after calling it on `features` to see what it outputs.

    `class_indices` has the module's output for each class, with a favourable one last.
    """
    module = deepcopy(module).cpu().eval().requires_grad_(False)
    dtype = next((p.dtype for p in module.parameters() if p.is_floating_point()), torch.float32)
    probe = to_value_tensor(features)
    try:
        outputs = module(probe.to(dtype).requires_grad_())
    except (RuntimeError, TypeError) as error:
        raise InputError(
            f"estimator failed on X as a tensor of shape {tuple(probe.shape)}: {error}"
        ) from error
    widths = {"binary": (1, 2), "multiclass": (len(class_indices),), "regression": (1,)}[task.name]
    shapes = [(len(probe), *shape) for w in widths for shape in ([(), (1,)] if w == 1 else [(w,)])]
    if not (torch.is_tensor(outputs) and outputs.shape in shapes and outputs.requires_grad):
        raise InputError(
            f"For the {task.name} task of y, estimator must return a differentiable tensor of "
            f"shape {' or '.join(map(str, shapes))}."
        )
    outputs = outputs.detach().reshape(len(probe), -1)
    is_probability = bool(((outputs >= 0) & (outputs <= 1)).all()) and (
        outputs.shape[1] == 1 or bool((outputs.sum(1) - 1).abs().max() < PROBABILITY_TOLERANCE)
    )

    def compute_logits(values: Tensor) -> Tensor:
        logits = module(values.to(dtype)).float().reshape(len(values), -1)
        if isinstance(task, RegressionTask):
            return (logits - task.mean) / task.deviation
        if logits.shape[1] == 1:
            logits = torch.hstack([1 - logits if is_probability else 0 * logits, logits])
        logits = (logits.clamp(min=1e-7).log() if is_probability else logits)[:, class_indices]
        return logits if task.output_shape else logits.diff()

    return FrozenModule(encoder, DecisionRule(task=task), compute_logits)
