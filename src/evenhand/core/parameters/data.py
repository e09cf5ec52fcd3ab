"""How a table is read, what its columns mean, and how its rows are split."""

import codecs
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from evenhand.core.exceptions import TaskError
from evenhand.core.parameters.base import Parameters

ColumnType = Literal["number", "date", "category"]
TaskName = Literal["binary", "multiclass", "regression"]

MIN_GROUP_ROWS = 30


def _wrap_scalar(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def _convert_to_text(value: Any) -> Any:
    """Return a number or a boolean as text: YAML parses the names `1` and `yes` as those."""
    return str(value) if isinstance(value, int | float) else value


def _normalise_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not an encoding; try utf-8, utf-16 or cp1252") from None
    return codecs.lookup(name).name


def _check_favourable(values: list[str], info: ValidationInfo) -> list[str]:
    task = info.data.get("task")
    if task == "binary" and not values:
        raise ValueError(
            "name the label's favourable value, or set data.task to multiclass or regression"
        )
    if task not in ("binary", None) and values:
        raise TaskError(
            f"data.favourable does not apply to {task}, which has no favourable value. Remove it."
        )
    return values


def _check_score_count(names: list[str], info: ValidationInfo) -> list[str]:
    task = info.data.get("task")
    if task in ("binary", "regression") and len(names) > 1:
        raise ValueError(f"the {task} task takes one column, not {len(names)}")
    return names


Encoding = Annotated[str, AfterValidator(_normalise_encoding)]
Text = Annotated[str, BeforeValidator(_convert_to_text)]
Texts = Annotated[list[Text], BeforeValidator(_wrap_scalar)]
Edges = Annotated[list[float], BeforeValidator(_wrap_scalar), Field(min_length=1)]


class ReadingParameters(Parameters):
    """Reader options, needed only for an ambiguous file. The error message names the option."""

    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark.")
    day_first: bool | None = Field(None, description="Whether 01/02/2024 is in February.")
    sheet: Text | None = Field(None, description="The sheet of a workbook to read.")
    encoding: Encoding | None = Field(None, description="The encoding of a text file, as `cp1250`.")


class DataParameters(ReadingParameters):
    """The roles of a table's columns."""

    label: Text = Field(min_length=1, description="The column that holds the outcome.")
    task: TaskName = Field(
        "binary", description="Whether the label is favourable or not, a class, or a number."
    )
    favourable: Annotated[Texts, AfterValidator(_check_favourable)] = Field(
        [],
        validate_default=True,
        description="The label's favourable values. Only the binary task has, and needs, them.",
    )
    sensitive: Texts = Field(min_length=1, description="The columns that define the groups.")
    drop: Texts = Field([], description="Columns to leave out.")
    keep: Texts = Field(
        [], description="Columns to use as inputs although they would be left out, such as `race`."
    )
    id: Text | None = Field(
        None, description="The column that identifies a person; null to detect one."
    )
    weight: Text | None = Field(
        None,
        min_length=1,
        description="The column of row weights, which is never an input. A row of weight 0 is "
        "left out.",
    )
    score: Annotated[Texts, AfterValidator(_check_score_count)] = Field(
        [],
        description="The column of an existing model's output, which is corrected and is never an "
        "input: the favourable outcome's probability, a probability column per class, or a number.",
    )
    cut: dict[Text, Edges] = Field(
        {}, description="Edges that turn a numeric label or sensitive column into bands."
    )
    merge: dict[Text, dict[Text, Texts]] = Field(
        {}, description="For a sensitive column, each new group's name and its values or bands."
    )
    types: dict[Text, ColumnType] = Field(
        {}, description="A column's type. A column named here is never left out."
    )
    include_sensitive: bool = Field(False, description="Give the model the sensitive columns.")
    allow_out_of_range: bool = Field(
        False, description="Accept a test table with a column mostly outside its training range."
    )
    min_group_rows: int = Field(
        MIN_GROUP_ROWS,
        ge=2,
        description="People, outside the test split, that a group needs to be constrained.",
    )

    @property
    def required_columns(self) -> list[str]:
        """The label and the sensitive columns, by which a reader finds the header row."""
        return [self.label, *self.sensitive]


class SplitParameters(Parameters):
    """The fractions of the rows that are held out."""

    test: float = Field(
        0.2, ge=0, le=0.9, description="Share of rows kept for the test; unused with a test table."
    )
    validation: float = Field(
        0.1, ge=0, le=0.9, description="Share of the other rows kept for validation."
    )
