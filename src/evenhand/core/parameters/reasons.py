"""Parameters of the reasons for an adverse decision."""

from pydantic import Field

from evenhand.core.parameters.base import Parameters
from evenhand.core.parameters.data import Text, Texts

DEFAULT_MIN_RATIO = 0.35


class ReasonParameters(Parameters):
    """How `evenhand predict --reasons` names reasons. A run stores them with its model."""

    details: bool = Field(False, description="Add each reason's value and contribution.")
    groups: dict[Text, Texts] = Field(
        {}, description="By name, the columns that count as one reason."
    )
    codes: dict[Text, Text] = Field(
        {}, description="Your reason code by column or group; equal codes are one reason."
    )
    group_related: bool = Field(
        True, description="Count columns that were correlated in training as one reason."
    )
    min_ratio: float | None = Field(
        None,
        ge=0,
        le=1,
        description="Omit a reason below this fraction of the strongest; null for "
        f"{DEFAULT_MIN_RATIO}, or 0 for a model from before version 0.4.",
    )
