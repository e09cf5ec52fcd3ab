"""The frozen model f as training sees it: one of our networks, or a user's PyTorch module.

Both are a function of one vector per column: our first layer's term, or the module's input value.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from evenhand.core.columns.arrays import Features
from evenhand.core.models.decision import DecisionRule
from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.nn.layers import Inputs
from evenhand.core.nn.network import EnsembleNetwork
from evenhand.core.preprocessing.encoder import EncodedFeatures, Encoder


class FrozenModel(Protocol):
    """f on the CPU. Column vectors are (rows, columns, width), and logits (rows, outputs)."""

    @property
    def encoder(self) -> Encoder: ...

    @property
    def decision_rule(self) -> DecisionRule: ...

    def embed_columns(self, encoded: EncodedFeatures) -> Tensor:
        """Return the column vectors of `encoded`."""
        ...

    def pool(self, vectors: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return the input of `forward`, which is linear in the column `vectors`.

        It is (rows, size). With a `mask` (masks, columns) it is (rows, masks, size), and the
        columns where the mask is 0 are left out.
        """
        ...

    def multiply_columns(self, gradients: Tensor, vectors: Tensor) -> Tensor:
        """Return each column's term (..., columns) of `gradients` (..., size) · `pool(vectors)`."""
        ...

    def forward(self, pooled: Tensor) -> Tensor: ...

    def compute_gradients(self, pooled: Tensor, output_weights: Tensor) -> Tensor:
        """Return the gradient of each row's logits, weighted by `output_weights`."""
        ...


@dataclass(frozen=True)
class FrozenNetwork:
    """A `FrozenModel` of an ensemble of one member, whose first layer sums the column vectors."""

    model: EnsembleModel

    @property
    def encoder(self) -> Encoder:
        return self.model.encoder

    @property
    def decision_rule(self) -> DecisionRule:
        return self.model.decision_rule

    @cached_property
    def _network(self) -> EnsembleNetwork:
        return EnsembleNetwork.from_model(self.model)

    def embed_columns(self, encoded: EncodedFeatures) -> Tensor:
        return self._network.body.columns.embed_columns(Inputs.from_encoded(encoded))[0]

    def pool(self, vectors: Tensor, mask: Tensor | None = None) -> Tensor:
        return vectors.sum(1) if mask is None else mask @ vectors

    def multiply_columns(self, gradients: Tensor, vectors: Tensor) -> Tensor:
        return torch.einsum("...w,...cw->...c", gradients, vectors)

    def forward(self, pooled: Tensor) -> Tensor:
        return self._network.forward_from_embedding(pooled + self._network.body.columns.bias)[0]

    def compute_gradients(self, pooled: Tensor, output_weights: Tensor) -> Tensor:
        pooled = pooled.detach().requires_grad_()
        # Passing the weights as `grad_outputs` would import SymPy.
        return torch.autograd.grad((self.forward(pooled) * output_weights).sum(), pooled)[0]


@dataclass(frozen=True)
class FrozenModule:
    """A `FrozenModel` of a differentiable function of the numeric columns, in their own units."""

    encoder: Encoder
    decision_rule: DecisionRule
    compute_logits: Callable[[Tensor], Tensor]

    def embed_columns(self, encoded: EncodedFeatures) -> Tensor:
        return to_value_tensor(self.encoder.decode(encoded))[..., None]

    def pool(self, vectors: Tensor, mask: Tensor | None = None) -> Tensor:
        return vectors[..., 0] if mask is None else mask * vectors.mT

    def multiply_columns(self, gradients: Tensor, vectors: Tensor) -> Tensor:
        return gradients * vectors[..., 0]

    def forward(self, pooled: Tensor) -> Tensor:
        return self.compute_logits(pooled)

    def compute_gradients(self, pooled: Tensor, output_weights: Tensor) -> Tensor:
        from captum.attr import Saliency

        saliency = Saliency(lambda inputs: (self.forward(inputs) * output_weights).sum(1))
        return saliency.attribute(pooled.detach().requires_grad_(), abs=False)


def to_value_tensor(features: Features) -> Tensor:
    """Return the (rows, columns) values of numeric `features`."""
    columns = [np.asarray(column) for column in features.columns.values()]
    return torch.tensor(np.column_stack(columns), dtype=torch.float32)
