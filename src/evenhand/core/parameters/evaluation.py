"""The sample sizes and options of the evaluation. None of them affects a model."""

from pydantic import Field

from evenhand.core.parameters.base import Parameters


class EvaluationParameters(Parameters):
    epsilon: float = Field(
        0.5, ge=0, description="Explanations count as equal when ΔFI is at most this (log-odds)."
    )
    permutations: int = Field(
        199, ge=19, le=9999, description="Shuffles of the groups behind the noise floor and test."
    )
    explained_rows: int | None = Field(
        None,
        ge=50,
        le=20_000,
        description="Most test rows explained; a tenth as many for f(AE(x)). Null gives 20,000, "
        "falling to 2,000 as a table widens from 22 to 70 columns.",
    )
    probe_rows: int = Field(
        8000, ge=100, description="Most rows that a leakage probe learns from, and is scored on."
    )
    neighbours: int = Field(10, ge=1, description="Neighbours counted for neighbourhood balance.")
    sample_rows: int = Field(
        2000,
        ge=50,
        description="Most rows behind neighbourhood balance and K-means.",
    )
    umap: bool | None = Field(
        None,
        description="Null draws the embedding figures by PCA; true by UMAP, which adds seconds, "
        "and a minute or two on its first use; false omits them.",
    )
    umap_rows: int = Field(600, ge=20, description="Most people drawn in an embedding figure.")
