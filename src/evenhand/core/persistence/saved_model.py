"""The contents of a saved model: a run stores every component, an estimator only its own."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from evenhand.core.data.dataset import DatasetMetadata
from evenhand.core.data.schema import Schema
from evenhand.core.exceptions import InputError
from evenhand.core.models.classifier import Classifier, FairModel
from evenhand.core.models.reconstruction.model import Reconstruction
from evenhand.core.models.representation import Representation
from evenhand.core.preprocessing.encoder import Encoder
from evenhand.core.utils.bundle import Bundle, Storable

COMPONENT_CLASSES: dict[str, type[Storable]] = {
    "classifier": Classifier,
    "representation": Representation,
    "reconstruction": Reconstruction,
    "encoder": Encoder,
}


@dataclass(frozen=True)
class SavedModel:
    """`components` keyed as in `COMPONENT_CLASSES`, and an estimator's settings and classes."""

    schema: Schema
    components: dict[str, Any]
    estimator: dict[str, Any] = field(default_factory=dict)

    def get_component(self, name: str) -> Any:
        """Return the component `name`, or raise InputError if the model has none."""
        if name not in self.components:
            raise InputError(
                f"This model holds no {name}, only: {', '.join(self.components)}. A model made by "
                "`evenhand run` holds a classifier, a representation and a reconstruction."
            )
        return self.components[name]

    def to_bundle(self) -> Bundle:
        return Bundle.nest(
            {name: component.to_bundle() for name, component in self.components.items()},
            # The notes may quote a value from the table.
            schema=self.schema.model_dump(mode="json", exclude={"notes"}),
            estimator=self.estimator,
        )

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Self:
        classes = {
            name: component_class
            for name, component_class in COMPONENT_CLASSES.items()
            if name in bundle.meta
        }
        return cls(
            Schema.model_validate(bundle.meta["schema"]),
            {
                name: component_class.from_bundle(bundle.get_child(name))
                for name, component_class in classes.items()
            },
            bundle.meta["estimator"],
        )


def build_saved_model(
    metadata: DatasetMetadata,
    fair_model: FairModel,
    representation: Representation,
    reconstruction: Reconstruction,
    metrics: Mapping[str, Any],
) -> SavedModel:
    """Return the model of a whole run, with the label's original values as its classes if known."""
    classes = metadata.classes
    estimator: dict[str, Any] = {}
    if metadata.task != "binary":
        estimator = {"task": metadata.task, "classes": classes or [], "pos_label": None}
    elif classes:
        estimator = {"classes": sorted(classes), "pos_label": classes[1]}
    if metadata.score_columns:
        estimator["score_columns"] = metadata.score_columns
    provenance = metrics.get("provenance")
    # With --load-versions, the parameters may not be those that trained the model.
    if provenance and "old_versions" not in provenance:
        estimator["run"] = select_run_parameters(provenance["parameters"])
    limits = {target["measure"]: target["limit"] for target in metrics["targets"]}
    return SavedModel(
        metadata.schema_,
        {
            "classifier": Classifier.from_fair_model(fair_model, limits, metrics),
            "representation": representation,
            "reconstruction": reconstruction,
        },
        estimator,
    )


def select_run_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of a run's `parameters` that the estimators use. None quotes a row."""
    names = ("seed", "device", "split", "targets", "decision", "encoding", "disentanglement")
    data_names = ("types", "keep", "include_sensitive", "min_group_rows")
    data = {name: parameters["data"][name] for name in data_names}
    return {name: parameters[name] for name in names} | {
        "data": data,
        "reasons": parameters.get("reasons", {}),
    }
