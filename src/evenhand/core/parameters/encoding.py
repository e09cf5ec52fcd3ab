"""The parameters of the column encoders."""

from pydantic import Field

from evenhand.core.parameters.base import Parameters


class EncodingParameters(Parameters):
    max_modes: int = Field(
        4, ge=1, le=10, description="Maximum number of mixture modes in a numeric column."
    )
    max_bins: int = Field(
        48,
        ge=1,
        le=256,
        description="Maximum number of label-aware bins in a numeric column; 1 for none.",
    )
    min_cell_rows: int = Field(
        5, ge=1, description="A category, mode or bin with fewer training rows is pooled."
    )
