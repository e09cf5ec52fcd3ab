"""How a score becomes a decision, and what the score must respect."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from evenhand.core.exceptions import TaskError
from evenhand.core.parameters.base import Parameters
from evenhand.core.parameters.data import TaskName, Text

DIRECTIONS: dict[float, str] = {1: "increasing", -1: "decreasing"}
Fraction = Annotated[float, Field(gt=0, lt=1)]


def _name_direction(value: Any) -> Any:
    return DIRECTIONS.get(value, value) if isinstance(value, int | float) else value


Direction = Annotated[Literal["increasing", "decreasing"], BeforeValidator(_name_direction)]


class DecisionParameters(Parameters):
    """At most one of `threshold`, `selection_rate` and `costs` may be set."""

    threshold: Fraction | None = Field(
        None,
        description="A decision is favourable above this probability. Null gives 0.5, unless "
        "nearly everyone would then get the same decision.",
    )
    selection_rate: Fraction | None = Field(
        None, description="The fraction of people who get the favourable decision."
    )
    costs: tuple[PositiveFloat, PositiveFloat] | None = Field(
        None, description="The costs of a false positive and of a false negative."
    )
    monotone: dict[Text, Direction] = Field(
        {}, description="By column, the only direction in which the score may move as it rises."
    )
    candidate: int | None = Field(
        None, ge=0, description="The index of the frontier's candidate to use; null to select one."
    )

    @model_validator(mode="after")
    def _check_single_policy(self) -> Self:
        names = self._list_policies()
        if len(names) > 1:
            raise ValueError(f"{' and '.join(names)} are alternatives; set only one of them")
        return self

    def check_task(self, task: TaskName) -> None:
        """Raise TaskError for a setting that has no meaning for `task`."""
        if task != "binary" and (names := self._list_policies()):
            raise TaskError(
                f"decision.{names[0]} does not apply to {task}, which has no favourable decision. "
                "Remove it."
            )
        if task == "multiclass" and self.monotone:
            raise TaskError(
                "decision.monotone does not apply to multiclass, whose classes have no order. "
                "Remove it, or predict the classes as numbers with `data.task=regression`."
            )

    def _list_policies(self) -> list[str]:
        return [name for name in ("threshold", "selection_rate", "costs") if getattr(self, name)]
