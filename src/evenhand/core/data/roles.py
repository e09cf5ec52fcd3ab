"""The first step towards a `Dataset`: read the labels, the groups and the people of the rows.

`splitting.assign_splits` and `assembly.build_dataset` follow. Nothing here depends on the split.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from evenhand.core.columns.arrays import Categories
from evenhand.core.data import role_columns
from evenhand.core.data.classes import find_class_values
from evenhand.core.data.dataset import RoleMetadata
from evenhand.core.data.entities import take_entities
from evenhand.core.data.groups import encode_groups, read_sensitive, withhold_unique_values
from evenhand.core.data.identifiers import Identification, identify_people, replace_entities
from evenhand.core.data.labels import count_unfavourable, describe_label, find_labelled_rows
from evenhand.core.data.multiclass_labels import select_classes
from evenhand.core.data.overlap import append_test_entities
from evenhand.core.data.row_counts import check_row_counts, check_sample_size
from evenhand.core.data.schema import Note
from evenhand.core.data.scores import check_scores, order_score_columns, read_complete_scores
from evenhand.core.data.weights import find_nonzero_weights, read_weights, rescale_weights
from evenhand.core.exceptions import InputError
from evenhand.core.parameters.data import MIN_GROUP_ROWS, ColumnType, DataParameters, TaskName
from evenhand.core.utils.names import check_distinct_names, match_names, select_column
from evenhand.core.utils.text import clean_text, format_value_list, make_name_key


@dataclass(frozen=True, eq=False, kw_only=True)
class Roles:
    """The labelled rows of a table, separated by role, before any split. It can be pickled.

    Every per-row array covers the rows of `features`, followed by those of `test_features`.

    Attributes:
        features: The raw candidate features.
        test_features: The raw test table, or None if the test split is drawn from `features`.
        labels: As `Dataset.labels`.
        sensitive: One categorical column per sensitive attribute, NaN where unknown.
        groups: An index into `group_keys`, or -1 where the group is unknown.
        group_keys: The values of the sensitive columns that define each group.
        people: The identifier columns, and the entity code of each row.
        weights: A positive sample weight per row, or None if all rows count alike.
        scores: As `Dataset.scores`.
        metadata: The part of `DatasetMetadata` that does not depend on the split.
        types: The stated type of some columns of `features`.
        kept_columns: The columns of `features` that are never left out.
        column_names: The names of all columns of the table, in order.
        notes: A note for each column of the table that is not in `features`.
        original_values: By column name, the label and the sensitive columns before any cut or
            merge, for the rows of `features` only.
        allow_out_of_range: Whether `test_features` skips the range check.
    """

    features: pd.DataFrame
    test_features: pd.DataFrame | None = None
    labels: np.ndarray | None
    sensitive: pd.DataFrame
    groups: np.ndarray
    group_keys: list[tuple[str, ...]]
    people: Identification
    weights: np.ndarray | None = None
    scores: np.ndarray | None = None
    metadata: RoleMetadata
    types: Mapping[str, ColumnType]
    kept_columns: list[Hashable]
    column_names: list[str]
    notes: list[Note] = field(default_factory=list)
    original_values: Mapping[str, np.ndarray | Categories] = field(default_factory=dict)
    allow_out_of_range: bool = False

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def entities(self) -> np.ndarray | None:
        """The entity code of each row, or None if every row is a different person."""
        return self.people.entities

    @classmethod
    def from_table(
        cls, table: pd.DataFrame, test_table: pd.DataFrame | None, data: DataParameters
    ) -> Self:
        """Read the roles that `data` gives to the columns of `table` and of `test_table`."""
        role_columns.check_role_columns(table, data)
        table = role_columns.drop_zero_weight_rows(table, data)
        if test_table is not None:
            with role_columns.prefix_test_table_errors():
                test_table = role_columns.drop_zero_weight_rows(test_table, data)
        rows_read = len(table) + (0 if test_table is None else len(test_table))
        table, labels, sensitive, classes = role_columns.read_labelled_rows(table, data)
        notes = role_columns.make_role_notes(table, data)
        kept_keys = set(map(make_name_key, [*data.keep, *data.types, *data.sensitive]))
        kept_columns = [n for n in table if n not in notes and make_name_key(n) in kept_keys]
        role_names = [*data.required_columns, *data.score, *filter(None, [data.weight])]
        people = identify_people(
            table.drop(columns=match_names(role_names, table.columns.tolist())),
            sensitive,
            kept_columns,
            None if data.id is None else select_column(table, data.id).name,
        )
        label_column = select_column(table, data.label)
        label, label_edges = clean_text(label_column.name), role_columns.get_label_edges(data)
        score_columns = list(map(clean_text, match_names(data.score, table.columns.tolist())))
        unfavourable = {}
        if data.task == "binary":
            unfavourable = count_unfavourable(label_column, labels, label_edges, people.entities)
            classes = find_class_values(label_column, labels, label_edges, people.entities)
        elif classes is not None:
            is_public = bool(label_edges) or len(data.score) == len(classes)
            labels, classes = select_classes(
                labels, classes, people.entities, describe_label(label), is_public=is_public
            )
            table, sensitive, labels, people = _take_labelled_rows(table, sensitive, labels, people)
            score_columns = score_columns and order_score_columns(score_columns, classes)
        features = table.drop(columns=list(notes))
        weights, scores = role_columns.read_row_weights(table, data), None
        if score_columns:
            scores = read_complete_scores(table, score_columns, data.task)
            check_scores(scores, labels, score_columns, data.task)
        metadata = RoleMetadata(
            task=data.task,
            label=label,
            favourable=data.favourable,
            unfavourable=unfavourable,
            classes=classes,
            score_columns=score_columns,
            sensitive=sensitive.columns.tolist(),
            include_sensitive=data.include_sensitive,
            cut=data.cut,
            merge=data.merge,
            min_group_rows=data.min_group_rows,
            rows_read=rows_read,
            has_test_table=test_table is not None,
        )
        if test_table is not None:
            test_table, test_labels, test_sensitive, _ = role_columns.read_test_rows(
                test_table, data, classes
            )
            labels = np.concatenate([labels, test_labels])
            with role_columns.prefix_test_table_errors():
                if weights is not None:
                    weights = np.r_[weights, role_columns.read_row_weights(test_table, data)]
                if scores is not None:
                    test_scores = read_complete_scores(test_table, score_columns, data.task)
                    scores = np.concatenate([scores, test_scores])
            sensitive = role_columns.concat_sensitive(sensitive, test_sensitive)
            entities = append_test_entities(people, table, test_table, encode_groups(sensitive)[0])
            people = replace(people, entities=entities)
        sensitive, groups, group_keys = _resolve_groups(sensitive, people, len(table), metadata)
        return cls(
            features=features,
            test_features=test_table,
            labels=labels,
            sensitive=sensitive,
            groups=groups,
            group_keys=group_keys,
            people=people,
            weights=None if weights is None else rescale_weights(weights),
            scores=scores,
            metadata=metadata,
            types=_select_feature_types(data.types, features),
            kept_columns=kept_columns,
            column_names=list(map(clean_text, table.columns)),
            notes=list(notes.values()),
            original_values=role_columns.read_original_values(table, data),
            allow_out_of_range=data.allow_out_of_range,
        )

    @classmethod
    def from_columns(
        cls,
        features: pd.DataFrame,
        labels: np.ndarray | None,
        sensitive: pd.DataFrame,
        *,
        task: TaskName = "binary",
        classes: list[Any] | None = None,
        scores: np.ndarray | None = None,
        entity_ids: pd.Series | None = None,
        sample_weight: pd.Series | None = None,
        types: Mapping[str, ColumnType] | None = None,
        keep: Sequence[str] = (),
        include_sensitive: bool = False,
        min_group_rows: int = MIN_GROUP_ROWS,
    ) -> Self:
        """Read the roles from an estimator's arguments, whose rows are aligned by position.

        `labels` are 1 and 0, indices into the multiclass `classes`, or numbers; a missing one is -1
        or NaN. `scores` are as in `Dataset`. `features` and `sensitive` are raw. The numbers in a
        sensitive column of dtype `category` are codes, however many there are. A column of
        `features` that is `sample_weight` is left out, unless it is in `keep`.
        """
        check_row_counts(
            X=features,
            sensitive_features=sensitive,
            y=labels,
            scores=scores,
            entity_ids=entity_ids,
            sample_weight=sample_weight,
        )
        if not sensitive.shape[1]:
            raise InputError("sensitive_features has no column.")
        sensitive_keys = set(map(make_name_key, sensitive.columns))
        shared_columns = [n for n in features.columns if make_name_key(n) in sensitive_keys]
        if shared_columns and not include_sensitive:
            raise InputError(
                f"X has the sensitive column {format_value_list(shared_columns)}. Remove it from "
                "X, or pass include_sensitive=True to use it as a feature."
            )
        is_used = np.ones(len(features), bool)
        if sample_weight is not None:
            is_used = find_nonzero_weights(sample_weight)
        rows_read = int(is_used.sum())
        if labels is not None:
            dtype = {"binary": np.int8, "multiclass": np.int64, "regression": np.float64}[task]
            labels = np.asarray(labels, dtype=dtype)
            is_used &= find_labelled_rows(labels)
            labels = labels[is_used]
        if not is_used.all():
            features, sensitive = features.iloc[is_used], sensitive.iloc[is_used]
            scores = None if scores is None else scores[is_used]
            entity_ids = None if entity_ids is None else entity_ids.iloc[is_used]
            sample_weight = None if sample_weight is None else sample_weight.iloc[is_used]
        weights = None if sample_weight is None else rescale_weights(read_weights(sample_weight))
        categorical_columns = [n for n, column in sensitive.items() if column.dtype == "category"]
        sensitive = read_sensitive(
            sensitive, sensitive.columns.tolist(), categorical_columns=categorical_columns
        )
        check_distinct_names(features.columns)
        types = types or {}
        kept_columns = match_names([*keep, *types, *shared_columns], features.columns.tolist())
        column_names = list(map(clean_text, features.columns))
        weight_columns = _find_weight_columns(features, sample_weight, keep)
        features = features.drop(columns=weight_columns) if weight_columns else features
        kept_columns = [name for name in kept_columns if name not in weight_columns]
        people = identify_people(features.drop(columns=shared_columns), sensitive, kept_columns)
        if entity_ids is not None:
            people = replace_entities(people, features, entity_ids)
        if task == "multiclass" and labels is not None and classes is not None:
            labels, classes = select_classes(
                labels, classes, people.entities, describe_label(None), is_public=scores is not None
            )
            weights = None if weights is None else weights[labels >= 0]
            features, sensitive, labels, people = _take_labelled_rows(
                features, sensitive, labels, people
            )
        metadata = RoleMetadata(
            task=task,
            classes=classes if task == "multiclass" else None,
            sensitive=sensitive.columns.tolist(),
            include_sensitive=include_sensitive,
            min_group_rows=min_group_rows,
            rows_read=rows_read,
        )
        sensitive, groups, group_keys = _resolve_groups(sensitive, people, len(features), metadata)
        return cls(
            features=features,
            labels=labels,
            sensitive=sensitive,
            groups=groups,
            group_keys=group_keys,
            people=people,
            weights=weights,
            scores=scores,
            metadata=metadata,
            types=_select_feature_types(types, features),
            kept_columns=kept_columns,
            column_names=column_names,
            notes=[
                Note(column=clean_text(name), action="weight", reason=role_columns.WEIGHT_REASON)
                for name in weight_columns
            ],
        )


def _take_labelled_rows(
    table: pd.DataFrame, sensitive: pd.DataFrame, labels: np.ndarray, people: Identification
) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray, Identification]:
    """Return the arguments without the rows that `select_classes` gave the label -1."""
    if (is_labelled := labels >= 0).all():
        return table, sensitive, labels, people
    return (
        table.iloc[is_labelled],
        sensitive.iloc[is_labelled].reset_index(drop=True),
        labels[is_labelled],
        replace(people, entities=take_entities(people.entities, is_labelled)),
    )


def _find_weight_columns(
    features: pd.DataFrame, sample_weight: pd.Series | None, keep: Sequence[str]
) -> list[Hashable]:
    """Return the columns of `features` with the name and values of `sample_weight`."""
    if sample_weight is None or make_name_key(sample_weight.name) in map(make_name_key, keep):
        return []
    names = [name for name in features.columns if name == sample_weight.name]
    return [name for name in names if features[name].array.equals(sample_weight.array)]


def _select_feature_types(
    types: Mapping[str, ColumnType], features: pd.DataFrame
) -> dict[str, ColumnType]:
    feature_keys = set(map(make_name_key, features.columns))
    return {name: kind for name, kind in types.items() if make_name_key(name) in feature_keys}


def _resolve_groups(
    sensitive: pd.DataFrame, people: Identification, row_count: int, metadata: RoleMetadata
) -> tuple[pd.DataFrame, np.ndarray, list[tuple[str, ...]]]:
    """Return `sensitive` without one person's values, each row's group, and the group keys.

    `row_count` excludes the rows of a test table.
    """
    check_sample_size(row_count, people, 4 * metadata.min_largest_group_size)
    sensitive = withhold_unique_values(sensitive, people.entities)
    return sensitive, *encode_groups(sensitive)
