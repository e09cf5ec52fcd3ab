"""The search for less discriminatory alternatives to an existing model."""

from pydantic import Field

from evenhand.core.parameters.base import Parameters


class AlternativesParameters(Parameters):
    """They apply only if `data.score` is set."""

    enabled: bool = Field(True, description="Search for alternatives to the model of `data.score`.")
    proxies: int = Field(
        3, ge=0, le=20, description="Strongest proxies to leave out, each in a model of its own."
    )
    auc_tolerance: float = Field(
        0.01,
        gt=0,
        le=0.5,
        description="For no measurable cost, the test rows must rule out a larger loss of AUC.",
    )
    bad_rate_tolerance: float = Field(
        0.05,
        gt=0,
        le=1,
        description="The same for a rise of the bad rate among the selected, as a fraction of the "
        "existing model's.",
    )
