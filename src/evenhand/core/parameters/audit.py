"""The parameters of `evenhand audit`, from its options and a run's configuration file."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from evenhand.core.exceptions import InputError
from evenhand.core.parameters.data import DataParameters, Edges, Text, Texts
from evenhand.core.parameters.run import RunParameters
from evenhand.core.parameters.targets import Targets
from evenhand.core.utils.text import make_name_key

PeriodUnit = Literal["day", "week", "month", "quarter", "year"]
GroupFraction = Annotated[float, Field(ge=0, lt=0.5)]

BINARY_PARAMETERS = (
    "favourable",
    "label_favourable",
    "score_direction",
    "group_probability",
    "period",
)


class AuditParameters(DataParameters):
    """The `data` block of an audit's configuration, in which every key is optional."""

    decision: Text | None = Field(
        None, min_length=1, description="The column that holds the decision or prediction."
    )
    favourable: Texts = Field([], description="The decision's favourable values.")
    sensitive: Texts = Field([], description="The columns that define the groups.")
    label: Text | None = Field(None, description="The column of true outcomes.")  # type: ignore[assignment]
    label_favourable: Texts = Field([], description="The label's, if they are not the decision's.")
    cut: dict[Text, Edges | Literal["median"]] = Field(  # type: ignore[assignment]
        {}, description="Edges, or `median`, that turn a numeric column into bands."
    )
    score_direction: Literal["higher", "lower"] | None = Field(
        None, description="Which scores are favourable; null to infer it from the decisions."
    )
    group_probability: dict[Text, Text] = Field(
        {}, description="By group, the column of its probability, in place of `sensitive`."
    )
    min_group_fraction: GroupFraction = Field(
        0.0, description="A group with a smaller fraction of the rows is left out of the verdict."
    )
    period: Text | None = Field(None, description="The column of dates or labels of periods.")
    period_unit: PeriodUnit | None = Field(
        None, description="The period that dates are grouped by."
    )

    @property
    def columns(self) -> list[str]:
        """The columns with a role. A score can be the decision too, and is then listed once."""
        names = [self.decision, *self.sensitive, self.label, self.id, self.weight, self.period]
        names += [name for name in self.score if not is_same_column(name, self.decision)]
        return [name for name in [*names, *self.group_probability.values()] if name]

    def apply_options(self, options: Mapping[str, Any]) -> Self:
        """Return these settings, overridden by the command's `options`, if they are complete."""
        values = dict(self) | dict(options)
        if self.label and not is_same_column(self.label, values["label"]):
            values["label_favourable"] = options.get("label_favourable", [])
        elif self.label and not self.decision:
            # In a run's configuration, `favourable` describes the label.
            values["label_favourable"] = values["label_favourable"] or self.favourable
            if not values["decision"]:
                values["favourable"] = options.get("favourable", [])
        if "label" not in options and is_same_column(self.label, options.get("decision")):
            values |= {"label": None, "label_favourable": options.get("label_favourable", [])}
        if {"sensitive", "group_probability"} & options.keys():
            values["sensitive"] = options.get("sensitive", [])
            values["group_probability"] = options.get("group_probability", {})
        parameters = self.from_mapping(values | {"cut": self.cut})._drop_settings(self)
        new_cuts = options.get("cut", {})
        parameters = parameters.replace(cut=_omit_columns(parameters.cut, new_cuts) | new_cuts)
        parameters._check_completeness()
        return parameters

    def drop_label(self) -> Self:
        return self.replace(label=None, label_favourable=[])._drop_settings(self)

    def _check_completeness(self) -> None:
        for name in BINARY_PARAMETERS:
            check_binary_parameter(f"data.{name}", getattr(self, name), self.task)
        if not (self.decision or self.score):
            raise InputError("data.decision is required, or else data.score.")
        if self.task == "binary" and self.decision and not self.favourable:
            raise InputError(
                "data.favourable is required. For decisions of many classes or numbers, set "
                "`data.task=multiclass` or `data.task=regression` instead."
            )
        if not (self.sensitive or self.group_probability):
            raise InputError("data.sensitive is required, or else data.group_probability.")
        if self.sensitive and self.group_probability:
            raise InputError("data.group_probability replaces data.sensitive. Give only one.")
        if self.task == "regression" and len({*self.score, *filter(None, [self.decision])}) > 1:
            raise InputError("A regression has one prediction: data.decision or data.score.")
        requirements = {"label_favourable": "label", "score_direction": "score"}
        for name, required in (requirements | {"period_unit": "period"}).items():
            if getattr(self, name) and not getattr(self, required):
                raise InputError(f"data.{name} needs data.{required}.")

    def _drop_settings(self, previous: "AuditParameters") -> Self:
        """Remove `cut` and `merge` for the columns that only `previous` uses."""
        keys = set(map(make_name_key, self.columns))
        unused = [name for name in previous.columns if make_name_key(name) not in keys]
        return self.replace(
            cut=_omit_columns(self.cut, unused), merge=_omit_columns(self.merge, unused)
        )


class AuditConfig(RunParameters):
    """A run's parameters, all validated, of which an audit uses `data` and `targets`."""

    data: AuditParameters = AuditParameters()


class AuditTargets(Targets):
    """`Targets` with `data.min_group_fraction`, which decides the groups that they apply to."""

    excluded_fraction: GroupFraction = 0.0


def check_binary_parameter(name: str, is_set: object, task: str) -> None:
    """Raise InputError if the parameter `name`, which needs a favourable outcome, `is_set`."""
    if is_set and task != "binary":
        raise InputError(f"{name} does not apply to the {task} task, only to binary. Remove it.")


def is_same_column(first: str | None, second: str | None) -> bool:
    return (
        first is not None and second is not None and make_name_key(first) == make_name_key(second)
    )


def _omit_columns(settings: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    keys = set(map(make_name_key, names))
    return {name: value for name, value in settings.items() if make_name_key(name) not in keys}
