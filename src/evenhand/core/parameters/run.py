"""All the parameters of a run, laid out as in conf/base/parameters.yml."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from evenhand.core.parameters.alternatives import AlternativesParameters
from evenhand.core.parameters.base import Parameters
from evenhand.core.parameters.data import DataParameters, SplitParameters
from evenhand.core.parameters.decision import DecisionParameters
from evenhand.core.parameters.disentanglement import DisentanglementParameters
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.parameters.evaluation import EvaluationParameters
from evenhand.core.parameters.reasons import ReasonParameters
from evenhand.core.parameters.reconstruction import ReconstructionParameters
from evenhand.core.parameters.representation import RepresentationParameters
from evenhand.core.parameters.reproduction import ReproductionParameters
from evenhand.core.parameters.source import LocalPath, SourceParameters
from evenhand.core.parameters.targets import Targets


class RunParameters(Parameters):
    seed: int = Field(0, ge=0, lt=2**31, description="The source of all randomness.")
    device: Literal["cpu", "cuda", "auto"] = Field("cpu", description="The training device.")
    scheduler: str | None = Field(
        None,
        description="Address of a Dask scheduler for a large table, the alternatives and the "
        "reproduction; null runs them locally.",
    )
    sample_rows: int | None = Field(
        None,
        ge=1000,
        description="A table with more rows is sampled down to about this many. Null samples only "
        "a table over the size limits, to a million rows.",
    )
    source: SourceParameters = SourceParameters()
    output: LocalPath = Field(
        "",
        validate_default=True,
        description="Directory for the results; if empty, `data/results/<study, table or env>`.",
    )
    data: DataParameters
    split: SplitParameters = SplitParameters()
    targets: Targets = Targets()
    decision: DecisionParameters = DecisionParameters()
    encoding: EncodingParameters = EncodingParameters()
    disentanglement: DisentanglementParameters = DisentanglementParameters()
    representation: RepresentationParameters = Field(
        RepresentationParameters(), validate_default=True
    )
    reconstruction: ReconstructionParameters = ReconstructionParameters()
    evaluation: EvaluationParameters = EvaluationParameters()
    alternatives: AlternativesParameters = AlternativesParameters()
    reasons: ReasonParameters = ReasonParameters()
    reproduction: ReproductionParameters = ReproductionParameters()

    @field_validator("representation")
    @classmethod
    def _skip_published_cells(
        cls, parameters: RepresentationParameters, info: ValidationInfo
    ) -> RepresentationParameters:
        """The paper's z is continuous, so its recipe has cells only if they are asked for."""
        is_published = getattr(info.data.get("disentanglement"), "recipe", None) == "published"
        if is_published and "cells" not in parameters.model_fields_set:
            return parameters.replace(cells=None)
        return parameters

    @field_validator("output")
    @classmethod
    def _derive_default_output(cls, output: str, info: ValidationInfo) -> str:
        source = info.data.get("source")
        if output or not isinstance(source, SourceParameters):
            return output
        return f"data/results/{source.study or Path(source.table or 'table').stem}"

    @model_validator(mode="after")
    def _check_decision_task(self) -> Self:
        self.decision.check_task(self.data.task)
        return self

    def to_provenance(self) -> dict[str, Any]:
        """Return the parameters that affect the results, as JSON, without any path."""
        excluded: Any = dict.fromkeys(["output", "scheduler", "reproduction"], True)
        excluded["source"] = {"table", "test_table"}
        return self.model_dump(mode="json", by_alias=True, exclude=excluded)
