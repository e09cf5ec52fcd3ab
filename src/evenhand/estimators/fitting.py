"""Build the dataset that an estimator trains on from the arguments of `fit`."""

from collections.abc import Collection, Mapping, Set
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from evenhand.core.data.dataset import Dataset
from evenhand.core.data.roles import Roles
from evenhand.core.exceptions import InputError
from evenhand.core.parameters.base import Parameters
from evenhand.core.parameters.data import DataParameters, SplitParameters
from evenhand.core.parameters.disentanglement import DisentanglementParameters
from evenhand.core.stages.dataset import prepare_dataset
from evenhand.core.utils.names import match_names
from evenhand.estimators.alignment import check_alignment
from evenhand.estimators.arguments import (
    read_entity_ids,
    read_frame,
    read_sample_weight,
    read_sensitive_features,
)
from evenhand.estimators.base import TableEstimator
from evenhand.estimators.index_levels import find_index_identifiers
from evenhand.estimators.labels import Labels
from evenhand.estimators.messages import warn_at_caller

DEFAULT_VALIDATION_SIZE = SplitParameters().validation
MAX_LISTED_ITEMS = 10


class GroupedEstimator(TableEstimator):
    """An estimator whose `fit` needs the groups, and by default requests them from a router."""

    __metadata_request__fit: ClassVar = {
        "sensitive_features": True,
        "entity_ids": True,
        "sample_weight": True,
    }

    types: Mapping[Any, str] | None
    keep: Collection[Any] | None
    include_sensitive: bool
    min_group_rows: int

    def _build_dataset(
        self,
        X: Any,
        y: Any,
        sensitive_features: Any,
        entity_ids: Any,
        labels: Labels | None,
        split: SplitParameters,
        seed: int,
        sample_weight: Any = None,
    ) -> tuple[pd.DataFrame, Dataset]:
        frame, roles = self._read_roles(X, y, sensitive_features, entity_ids, labels, sample_weight)
        dataset = prepare_dataset(roles, split, seed)
        warn_about_dataset(dataset, has_entity_ids=entity_ids is not None)
        return frame, dataset

    def _read_roles(
        self,
        X: Any,
        y: Any,
        sensitive_features: Any,
        entity_ids: Any,
        labels: Labels | None,
        sample_weight: Any = None,
        scores: np.ndarray | None = None,
    ) -> tuple[pd.DataFrame, Roles]:
        frame, sensitive = read_frame(X), read_sensitive_features(sensitive_features)
        check_alignment(
            X=X,
            y=y,
            sensitive_features=sensitive_features,
            entity_ids=entity_ids,
            sample_weight=sample_weight,
        )
        data = validate_data_parameters(
            types=self.types or {},
            keep=list_kept_columns(self.keep),
            include_sensitive=self.include_sensitive,
            min_group_rows=self.min_group_rows,
        )
        if entity_ids is None:
            kept_columns = match_names([*data.keep, *data.types], frame.columns.tolist())
            arguments = (X, y, sensitive_features)
            identifiers = find_index_identifiers(arguments, frame, sensitive, kept_columns)
        else:
            identifiers = read_entity_ids(entity_ids)
        return frame, Roles.from_columns(
            frame,
            labels.values if labels else None,
            sensitive,
            task=labels.task if labels else "binary",
            classes=labels.classes if labels else None,
            scores=scores,
            entity_ids=identifiers,
            sample_weight=read_sample_weight(sample_weight),
            types=data.types,
            keep=data.keep,
            include_sensitive=data.include_sensitive,
            min_group_rows=data.min_group_rows,
        )


def describe_labels(labels: Labels, dataset: Dataset) -> dict[str, Any]:
    """Return the fields of `EstimatorMetadata` that translate a model's outputs back into `y`."""
    classes = dataset.metadata.classes or labels.classes  # The dataset has no withheld class.
    return {"task": labels.task, "classes": classes, "pos_label": labels.pos_label}


def list_kept_columns(keep: Any) -> list[Any]:
    """Return `keep`, which is None, one name or any collection of names, as a list."""
    if isinstance(keep, Set):
        return sorted(keep, key=str)
    return [] if keep is None else np.ravel(keep).tolist()


def validate_data_parameters(**values: Any) -> DataParameters:
    """Validate `values` as `data` parameters. The label and sensitive columns are placeholders."""
    return DataParameters.from_mapping({"label": "y", "favourable": 1, "sensitive": "s", **values})


def read_disentanglement(
    overrides: Mapping[str, Any] | None, recipe: str
) -> DisentanglementParameters:
    """Return the `disentanglement` block of `recipe`, with `overrides`."""
    if "recipe" in (overrides := dict(overrides or {})):
        raise InputError(
            "recipe is an argument of FairClassifier and FairRepresentation, and not a key of "
            "`disentanglement`."
        )
    return DisentanglementParameters.from_mapping(overrides | {"recipe": recipe})


def read_split_parameters(test_size: float, validation_size: float) -> SplitParameters:
    values = {"split": {"test": test_size, "validation": validation_size}}
    return _SplitBlock.from_mapping(values).split


class _SplitBlock(Parameters):
    """The `split` block under its name, so that an error names `split.test` and is translated."""

    split: SplitParameters


def warn_about_dataset(dataset: Dataset, has_entity_ids: bool) -> None:
    """Warn with the sentences about the table that the summary of a run would contain."""
    metadata = dataset.metadata
    notes = [f"Column {note}." for note in metadata.schema_.notes if note.action != "used"]
    messages = notes[:MAX_LISTED_ITEMS]
    if notes:
        messages.append("`schema_.notes` covers every column; one named in `keep` is always used.")
    if metadata.people and not has_entity_ids:
        key = f"column {metadata.id_column!r}" if metadata.id_column else "their values"
        messages.append(
            f"By {key}, the rows belong to {metadata.people:,} people; each stays within one split."
        )
    if metadata.rows_unlabelled:
        messages.append(f"{metadata.rows_unlabelled:,} row(s) have no label and are left out.")
    if metadata.rows_unknown_group:
        messages.append(
            f"{metadata.rows_unknown_group:,} row(s) are of unknown group, and count in no gap."
        )
    if small_groups := [group for group in metadata.groups if not group.constrained]:
        sizes = "; ".join(
            f"{group.name}: {group.count}" for group in small_groups[:MAX_LISTED_ITEMS]
        )
        messages.append(f"{len(small_groups):,} group(s) are too small to constrain ({sizes}).")
    if messages:
        warn_at_caller(" ".join(messages))
