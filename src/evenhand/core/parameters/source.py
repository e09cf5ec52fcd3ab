"""The parameters that name a run's input tables."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from evenhand.core.parameters.base import Parameters
from evenhand.core.utils.paths import expand_local_path

Study = Literal[
    "adult", "compas", "dutch", "bank", "communities", "dropout", "law_school", "synthetic"
]
LocalPath = Annotated[str, AfterValidator(expand_local_path)]


class SyntheticParameters(Parameters):
    bias: float = Field(
        0.5, ge=0, le=1, description="p_z, the share of training labels that follow the group."
    )
    rows: int = Field(1_000, ge=50, le=1_000_000, description="Training rows to generate.")
    test_rows: int = Field(50_000, ge=50, le=1_000_000, description="Test rows to generate.")


class SourceParameters(Parameters):
    """At most one of `study` and `table`. Neither is needed if the catalog redefines `table`."""

    study: Study | None = Field(None, description="One of the public tables.")
    table: LocalPath | None = Field(None, description="Your own table, instead of a study.")
    test_table: LocalPath | None = Field(
        None, description="Its test rows, if they are in their own file."
    )
    synthetic: SyntheticParameters = SyntheticParameters()

    @model_validator(mode="after")
    def _check_single_source(self) -> Self:
        if self.study and self.table:
            raise ValueError("name either a study or a table")
        if self.study and self.test_table:
            raise ValueError("test_table cannot be combined with study")
        return self
