"""Parameters of the representation for downstream models."""

from typing import Any

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from evenhand.core.parameters.base import Parameters
from evenhand.core.parameters.disentanglement import (
    EQUATION_PARAMETERS,
    DisentanglementParameters,
    LossWeights,
)

DEFAULT_WEIGHTS = DisentanglementParameters().model_dump(include=set(EQUATION_PARAMETERS))
DEFAULT_NEIGHBOURS = DEFAULT_WEIGHTS.pop("neighbours")
_INHERITED = "null for that of `disentanglement`."


class RepresentationParameters(Parameters):
    cells: int | None = Field(
        32,
        ge=2,
        le=256,
        description="Maximum number of clusters to quantise to, which the certificate requires; "
        "null for none.",
    )
    certificate_share: float = Field(
        0.3,
        gt=0,
        lt=1,
        description="Fraction of the rows held out from fitting to compute the certificate.",
    )
    max_leakage: float = Field(
        0.54,
        ge=0.5,
        le=1,
        description="The probe AUC at which the search stops: for the least balancing of the "
        "cells, and for the smallest of several `lambda_match`.",
    )
    code_size: PositiveInt | None = Field(
        None, le=256, description="Width of z; null for the recipe's: 4, or 20."
    )
    resolution: float = Field(
        0.3,
        ge=0,
        le=2,
        description="Without cells, the step to which a dimension is rounded, in deviations; 0 for "
        "none, which lets a probe read the group from small differences.",
    )
    lambda_rec: NonNegativeFloat | None = Field(None, description=f"Weight of L_rec; {_INHERITED}")
    lambda_1: NonNegativeFloat | None = Field(None, description=f"λ1, of L_adv; {_INHERITED}")
    lambda_2: NonNegativeFloat | None = Field(None, description=f"λ2, of L_local; {_INHERITED}")
    lambda_3: NonNegativeFloat | None = Field(None, description=f"λ3, of L_y; {_INHERITED}")
    neighbours: PositiveInt | None = Field(None, le=63, description=f"K; {_INHERITED}")
    lambda_match: LossWeights = Field((0.0,), description="Weights of L_match to try.")
    epochs: PositiveFloat | None = Field(
        None, description="Passes over the rows in step II; null for the recipe's."
    )
    max_steps: PositiveInt | None = Field(
        None, description="Maximum number of steps in each training stage; null for the recipe's."
    )

    def select_network_overrides(self) -> dict[str, Any]:
        """Return the values that are set here, of parameters that `disentanglement` has too."""
        names = DisentanglementParameters.model_fields
        return {name: value for name, value in self if name in names and value is not None}
