"""An embedding bag with a fast backward pass on the CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def sum_embeddings(embeddings: Tensor, bin_indices: Tensor) -> Tensor:
    """Return (rows, width) sums of the `embeddings` (bins, width) at `bin_indices` (rows, n)."""
    if embeddings.requires_grad and embeddings.is_cpu:
        return _SumEmbeddings.apply(embeddings, bin_indices)
    return functional.embedding_bag(bin_indices, embeddings, mode="sum")


class _SumEmbeddings(torch.autograd.Function):
    """An embedding bag whose gradient is another one: each bin sums the gradients of its rows.

    On the CPU that is five times as fast as `embedding_bag`'s own backward pass.
    """

    @staticmethod
    def forward(context: Any, embeddings: Tensor, bin_indices: Tensor) -> Tensor:
        context.bin_indices, context.bin_count = bin_indices.numpy(), len(embeddings)
        return functional.embedding_bag(bin_indices, embeddings.detach(), mode="sum")

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        # NumPy sorts small integers in linear time.
        flat_indices = context.bin_indices.ravel().astype(np.min_scalar_type(context.bin_count))
        row_indices = flat_indices.argsort(kind="stable") // context.bin_indices.shape[1]
        counts = np.bincount(flat_indices, minlength=context.bin_count)
        offsets = torch.from_numpy(counts.cumsum() - counts)
        gradient = functional.embedding_bag(
            torch.from_numpy(row_indices), gradients[0].contiguous(), offsets, mode="sum"
        )
        return gradient, None
