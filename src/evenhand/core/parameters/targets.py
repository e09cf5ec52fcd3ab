"""The limits on fairness metrics."""

from typing import Annotated, Literal

from pydantic import Field

from evenhand.core.parameters.base import Parameters
from evenhand.core.parameters.data import Text

Limit = Annotated[float, Field(ge=0, le=1)]

DEFAULT_LIMITS = {"parity_gap": 0.05, "impact_ratio": 0.8}


class Targets(Parameters):
    """A limit for each entry of `metrics.fairness.METRICS`. Setting any replaces both defaults."""

    max_parity_gap: Limit | None = Field(
        None,
        description="Largest difference in selection rate, in the rate of any class, or between "
        "the distribution functions of numeric predictions.",
    )
    max_opportunity_gap: Limit | None = Field(
        None, description="Largest difference in true-positive rate."
    )
    max_odds_gap: Limit | None = Field(
        None, description="The same for true- and false-positive rates."
    )
    min_impact_ratio: Limit | None = Field(
        None, description="Lowest selection rate over the highest."
    )
    max_score_gap: Limit | None = Field(
        None, description="Largest difference in selection rate at any threshold of the score."
    )
    max_mean_gap: float | None = Field(
        None,
        ge=0,
        allow_inf_nan=False,
        description="Regression: largest difference in mean prediction, in the label's unit.",
    )
    max_explanation_gap: Limit | None = Field(
        None, description="Largest relative difference in importances."
    )
    margin: float = Field(
        1.0,
        ge=0,
        le=10,
        description="Standard errors to stay inside a target; widened for over two groups.",
    )
    confidence: float | None = Field(
        None,
        ge=0.5,
        le=0.999,
        description="The probability with which the targets must hold on the population. It "
        "replaces `margin`.",
    )
    grouping: Literal["intersections", "separate", "both"] = Field(
        "intersections",
        description="Whether several sensitive columns are compared in combination, each alone, "
        "or both.",
    )
    reference_groups: dict[Text, Text] = Field(
        {}, description="By sensitive column, the value that the others are compared with."
    )

    @property
    def explicit_limits(self) -> dict[str, float]:
        """The limits that the user set, by metric key."""
        return {
            name.split("_", 1)[1]: limit
            for name, limit in self
            if name.startswith(("min_", "max_")) and limit is not None
        }

    @property
    def effective_limits(self) -> dict[str, float]:
        """`explicit_limits`, or `DEFAULT_LIMITS` if there are none. See `build_limits`."""
        return self.explicit_limits or dict(DEFAULT_LIMITS)
