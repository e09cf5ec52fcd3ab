"""The `estimator` object of a saved model's evenhand.json."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_jsonable_python

from evenhand.core.parameters.data import TaskName


class EstimatorMetadata(BaseModel):
    """What an estimator stores beside its fitted component. Each alias is a stored key.

    A run stores no `inputs`, which are its schema's columns, nor `part` or `settings`. Multiclass
    `classes` are in the order of the model's outputs; a regression has none.
    """

    model_config = ConfigDict(frozen=True, validate_by_name=True)

    task: TaskName = Field(default="binary", alias="task")
    score_columns: list[str] = Field(default=[], alias="score_columns")
    estimator_digest: str | None = Field(default=None, alias="estimator_digest")
    classes: list[Any] = Field(default=[0, 1], alias="classes")
    pos_label: Any = Field(default=1, alias="pos_label")
    input_names: list[Any] | None = Field(default=None, alias="inputs")
    has_column_names: bool = Field(default=True, alias="named")
    component_name: str | None = Field(default=None, alias="part")
    constructor_parameters: dict[str, Any] = Field(default={}, alias="settings")
    run_parameters: dict[str, Any] | None = Field(default=None, alias="run")

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls.model_validate(stored)

    def with_fields(self, **values: Any) -> Self:
        """Return a copy with these fields set, converted as saving and loading would.

        A value with no JSON form, such as a random generator, becomes None.
        """
        json_values = to_jsonable_python(
            values, fallback=lambda value: value.tolist() if hasattr(value, "tolist") else None
        )
        return self.model_copy(update=json_values)

    def to_json(self) -> dict[str, Any]:
        """Return the fields that were set, under their stored keys."""
        return self.model_dump(by_alias=True, exclude_unset=True)
