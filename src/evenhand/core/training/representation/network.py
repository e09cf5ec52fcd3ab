"""F_z of the representation, and its conversion to the stored MLP."""

import numpy as np
import torch
from torch import Tensor, nn

from evenhand.core.models import mlp
from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.nn.layers import (
    ColumnEmbedding,
    ColumnMlp,
    EnsembleRng,
    Inputs,
    StackedMlp,
    Standardise,
)
from evenhand.core.nn.network import MAX_CALIBRATION_ROWS
from evenhand.core.preprocessing.encoder import Encoder

HIDDEN_SIZE, HEAD_SIZE = 32, 16
INITIAL_SCALE = 0.3  # of the random weights, beside those that copy a column
MIN_CONTRIBUTION = 0.25


class RepresentationNetwork(nn.Module):
    """F_z, an additive function of the columns in `column_masks` (members, columns), and M_y.

    The dimensions in `label_masks` (members, width) add an MLP of every column. The others start as
    copies of numeric columns, in the order of `column_order`, and so tend to stay axis-aligned.
    """

    bin_to_column: Tensor
    column_masks: Tensor  # (columns, members, width)
    label_masks: Tensor

    def __init__(
        self,
        encoder: Encoder,
        column_masks: np.ndarray,
        label_masks: np.ndarray,
        column_order: np.ndarray,
        output_count: int,
        rng: EnsembleRng,
    ) -> None:
        super().__init__()
        self.encoder, (member_count, width) = encoder, label_masks.shape
        self.additive = ColumnEmbedding(encoder, width, rng)
        self.head = StackedMlp((width, HEAD_SIZE, output_count), rng)
        self.body = ColumnMlp(encoder, (HIDDEN_SIZE, width), rng) if label_masks.any() else None
        self.standardise = Standardise(member_count, width)
        masks = {
            "column_masks": column_masks.T[..., None].repeat(width, 2),
            "label_masks": label_masks[:, None],
        }
        for name, mask in masks.items():
            self.register_buffer(name, torch.from_numpy(mask.astype(np.float32)))
        self.register_buffer("bin_to_column", torch.from_numpy(encoder.bin_to_column))
        self.additive.embeddings.data *= INITIAL_SCALE
        self.additive.numeric_weights.data *= INITIAL_SCALE
        for member, (is_read, is_label) in enumerate(zip(column_masks, label_masks, strict=True)):
            copied = [j for j in column_order if is_read[j] and np.ptp(encoder.columns[j].bounds)]
            for column, dimension in zip(copied, np.flatnonzero(~is_label), strict=False):
                self.additive.numeric_weights.data[column, member, dimension] = 1
        self.apply_masks()

    def apply_masks(self) -> None:
        """Zero the additive weights of the columns that a member does not read."""
        self.additive.embeddings.data *= self.column_masks.index_select(0, self.bin_to_column)
        self.additive.numeric_weights.data *= self.column_masks

    @torch.no_grad()
    def prune(self, inputs: Inputs) -> None:
        """Stop reading each column whose part in a dimension is small beside the largest part."""
        deviations = self.additive.embed_columns(inputs).std(1).transpose(0, 1)
        self.column_masks *= deviations >= MIN_CONTRIBUTION * deviations.amax(0)

    def forward(self, inputs: Inputs) -> Tensor:
        """Return z (members, rows, width), standardised on the batch in training mode."""
        latent = self.additive(inputs)
        if self.body is not None:
            latent = latent + self.label_masks * self.body(inputs)
        if self.training:
            self.standardise.calibrate(latent)
        return self.standardise(latent)

    @torch.no_grad()
    def freeze(self, inputs: Inputs) -> None:
        """Fix F_z and its standardisation, so that z depends only on its row."""
        for module in self.modules():
            if isinstance(module, ColumnEmbedding):
                module.impute_unseen_bins(self.encoder)
        self(Inputs(*(tensor[:MAX_CALIBRATION_ROWS] for tensor in inputs)))
        self.eval().requires_grad_(False)

    def to_model(self) -> EnsembleModel:
        """Return all members as one MLP, whose hidden layer has x and -x for each additive output.

        The difference of their Leaky-ReLUs is linear in x.
        """
        state = {name: tensor.cpu().numpy() for name, tensor in self.state_dict().items()}
        label_masks = state["label_masks"]
        member_count, _, width = label_masks.shape
        weights = {}
        for name, key in (
            ("embeddings", mlp.EMBEDDINGS),
            ("numeric_weights", mlp.NUMERIC_WEIGHTS),
            ("bias", mlp.EMBEDDING_BIAS),
        ):
            blocks = [state[f"additive.{name}"], -state[f"additive.{name}"]]
            blocks += [] if self.body is None else [state[f"body.columns.{name}"]]
            weights[key] = np.concatenate(blocks, 2)
        identity = np.tile(np.eye(width), (member_count, 1, 1)) / (1 + mlp.NEGATIVE_SLOPE)
        blocks, bias = [identity, -identity], np.zeros_like(label_masks)
        if self.body is not None:
            blocks.append(label_masks * state["body.hidden_layers.layers.0.weight"])
            bias = label_masks * state["body.hidden_layers.layers.0.bias"]
        weights |= {
            f"{mlp.BODY_PREFIX}.0.weight": np.concatenate(blocks, 1).astype(np.float32),
            f"{mlp.BODY_PREFIX}.0.bias": bias,
            mlp.LOWER_BOUNDS: state["additive.low"],
            mlp.UPPER_BOUNDS: state["additive.high"],
            mlp.LATENT_MEAN: state["standardise.mean"],
            mlp.LATENT_SCALE: state["standardise.scale"],
        }
        weights |= {name: state[name].copy() for name in state if name.startswith(mlp.HEAD_PREFIX)}
        config = mlp.NetworkConfig(
            hidden=weights[mlp.EMBEDDINGS].shape[2:],
            latent_size=width,
            head=(HEAD_SIZE,),
            outputs=weights[f"{mlp.HEAD_PREFIX}.1.bias"].shape[2],
            standardise=True,
        )
        return EnsembleModel(self.encoder, config, weights, np.full(member_count, 1 / member_count))
