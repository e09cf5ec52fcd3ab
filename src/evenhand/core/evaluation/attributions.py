"""The reference attributions of encoded rows: `shapley_sampling` with Captum, on threads."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from evenhand.core.evaluation.path_cache import PathCache
from evenhand.core.evaluation.shapley_sampling import (
    MAX_LOGIT,
    compute_antithetic_draw,
    sample_shapley,
)
from evenhand.core.evaluation.value_functions import ValueFunction, make_generic_value_function
from evenhand.core.metrics.shapley_sample import ShapleySample
from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.nn.coalitions import compute_path_logits, make_path_value_function
from evenhand.core.nn.network import EnsembleNetwork
from evenhand.core.nn.threads import map_torch_threads
from evenhand.core.preprocessing.encoder import EncodedFeatures
from evenhand.core.tasks import BinaryTask, Task

# Captum's overhead grows with the square of the columns. NumPy gives the same draws without it.
MAX_CAPTUM_COLUMNS = 100

# One of our own models, or any function from encoded rows to logits.
ExplainedModel = EnsembleModel | Callable[[EncodedFeatures], np.ndarray]


def sample_shapley_encoded(
    model: ExplainedModel,
    encoded: EncodedFeatures,
    background: EncodedFeatures,
    seed: int,
    background_weights: np.ndarray | None = None,
    task: Task | None = None,
    cache: PathCache | None = None,
) -> ShapleySample:
    """Sample the Shapley values of `model`'s logits on `encoded`, or of its surrogate's.

    `task` is that of a function, by default binary; an `EnsembleModel` has its own. Calls that
    share a `cache` must differ only in the values of `encoded`.
    """
    task = model.task if isinstance(model, EnsembleModel) else task or BinaryTask()
    classes = None
    if task.output_shape:
        predict_logits = model.predict_logits if isinstance(model, EnsembleModel) else model
        classes = task.decide(predict_logits(encoded))
    if isinstance(model, EnsembleModel):
        explained = model.surrogate or model
        network = EnsembleNetwork.from_model(explained)

    def make_value_function(indices: np.ndarray, permutation: list[int]) -> ValueFunction:
        baselines = EncodedFeatures(
            background.index.take(indices, 0), background.value.take(indices, 0)
        )
        if not isinstance(model, EnsembleModel):
            return make_generic_value_function(model, encoded, baselines)

        def compute_logits(rows: np.ndarray | slice) -> np.ndarray:
            ends = encoded.take(rows), baselines.take(rows)
            return compute_path_logits(explained, network, *ends, permutation)

        if cache is None or classes is not None:  # A row's class decides its background rows.
            logits = compute_logits(slice(None))
        else:
            logits = cache.get_logits(encoded, (indices.tobytes(), *permutation), compute_logits)
        return make_path_value_function(logits, permutation)

    is_wide = encoded.index.shape[1] > MAX_CAPTUM_COLUMNS
    return sample_shapley(
        make_value_function,
        encoded.index.shape,
        len(background),
        seed,
        background_weights=background_weights,
        needs_permutation=True,
        compute_draw=compute_antithetic_draw if is_wide else compute_captum_draw,
        map_draws=map_torch_threads,
        classes=classes,
        max_logit=MAX_LOGIT if task.name == "binary" else np.inf,
    )


def compute_captum_draw(
    value_function: ValueFunction, permutation: list[int], batch_size: int
) -> np.ndarray:
    """Return `compute_antithetic_draw` as Captum computes it.

    Captum perturbs one indicator per column, which is 1 if the column is in the coalition. Each
    indicator is a separate input, or Captum would update every column's total at every step.
    """
    from captum.attr import ShapleyValueSampling

    def forward(*perturbed: Tensor) -> Tensor:
        return torch.from_numpy(value_function(torch.hstack(perturbed).numpy() > 0))

    sampler, indicators = ShapleyValueSampling(forward), tuple(torch.ones(len(permutation), 1, 1))
    # Captum's own generator draws from PyTorch's global state, which threads would share.
    sampler.permutation_generator = lambda *_: (permutation, permutation[::-1])
    attributions = sampler.attribute(indicators, n_samples=2, perturbations_per_eval=batch_size)
    return torch.cat(attributions).numpy().reshape(len(permutation), -1)
