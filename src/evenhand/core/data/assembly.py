"""The last step towards a `Dataset`: select and parse the features, given roles and splits."""

import numpy as np
import pandas as pd

from evenhand.core.columns.arrays import Features
from evenhand.core.data.dataset import Dataset, DatasetMetadata, Group, RoleMetadata, Split
from evenhand.core.data.entities import count_entities, sample_one_row_per_entity, take_entities
from evenhand.core.data.feature_selection import exclude_protected_columns, select_features
from evenhand.core.data.groups import check_multiple_groups
from evenhand.core.data.labels import (
    MAX_BINARY_VALUE_COUNT,
    RARE_VALUES,
    TASK_ADVICE,
    describe_label,
)
from evenhand.core.data.overlap import check_repeated_rows
from evenhand.core.data.regression_labels import check_label_variation
from evenhand.core.data.role_columns import prefix_test_table_errors
from evenhand.core.data.roles import Roles
from evenhand.core.data.schema import Schema
from evenhand.core.data.target_leakage import LeakageTarget, detect_target_leakage
from evenhand.core.exceptions import InputError
from evenhand.core.utils.text import clean_text, format_value_list


def build_dataset(roles: Roles, splits: np.ndarray, seed: int) -> Dataset:
    """Return the dataset of `roles`, with a schema inferred from the rows outside the test split.

    `splits` is the result of `splitting.assign_splits`. `seed` samples the rows on which target
    leakage is detected.
    """
    row_count = len(roles.features)
    if roles.labels is not None:
        train_labels = roles.labels[splits == Split.TRAIN]
        if roles.metadata.task == "regression":
            check_label_variation(train_labels, roles.metadata.label)
        elif roles.metadata.task == "multiclass":
            _check_class_sizes(train_labels, roles.metadata.label)
        else:
            _check_classes(train_labels, roles.labels[:row_count], roles.metadata)
    fit_indices = np.flatnonzero(splits != Split.TEST)
    groups = _summarise_groups(roles, fit_indices)
    schema, features = _fit_schema(roles, fit_indices, seed)
    if roles.test_features is not None:
        with prefix_test_table_errors():
            test_features = schema.read_test_table(
                roles.test_features, features, allow_out_of_range=roles.allow_out_of_range
            )
        features = Features.concat([features, test_features])
        check_repeated_rows(features, roles.groups, roles.entities, row_count)
    key_column = roles.people.key_column
    metadata = DatasetMetadata(
        **dict(roles.metadata),
        schema_=schema,
        groups=groups,
        rows_unlabelled=roles.metadata.rows_read - len(roles),
        rows_unknown_group=int((roles.groups < 0).sum()),
        id_column=None if key_column is None else clean_text(key_column),
        people=None if roles.entities is None else len(pd.unique(roles.entities)),
    )
    return Dataset(
        features,
        roles.sensitive,
        roles.labels,
        roles.groups,
        splits,
        metadata,
        roles.entities,
        roles.weights,
        roles.scores,
    )


def _fit_schema(roles: Roles, fit_indices: np.ndarray, seed: int) -> tuple[Schema, Features]:
    """Return the schema of the rows at `fit_indices`, and all of `roles.features` parsed by it."""
    schema = select_features(
        roles.features,
        fit_indices,
        None if roles.labels is None else roles.labels[fit_indices],
        roles.people.identifier_columns,
        roles.types,
        roles.kept_columns,
    )
    features = schema.apply(roles.features)
    # Leakage detection holds out half of its rows. With one person in both halves, it would
    # report memorisation as leakage.
    row_indices = fit_indices[sample_one_row_per_entity(take_entities(roles.entities, fit_indices))]
    targets = _list_leakage_targets(roles, row_indices)
    kept_names = set(map(clean_text, roles.kept_columns))
    schema = schema.annotate(
        detect_target_leakage(features, row_indices, targets, kept_names, seed)
    )
    schema = exclude_protected_columns(schema, roles.features, fit_indices, roles.kept_columns)
    features = Features({name: features.columns[name] for name in schema.names})
    schema = schema.record_missingness(features.take(fit_indices))
    notes = {note.column: note for note in (*schema.notes, *roles.notes)}
    ordered_notes = [notes[name] for name in roles.column_names]
    return schema.model_copy(update={"notes": ordered_notes}), features


def _list_leakage_targets(roles: Roles, row_indices: np.ndarray) -> list[LeakageTarget]:
    """Return what no feature may restate: the label, each sensitive column and the joint group."""

    def make_target(
        title: str, name: str | None, codes: np.ndarray, *, is_group: bool = True
    ) -> LeakageTarget:
        original = None if name is None else roles.original_values.get(name)
        original = None if original is None else original[row_indices]
        return LeakageTarget(title, codes[row_indices], original, is_group)

    targets = []
    if roles.labels is not None:
        targets.append(make_target("the label", roles.metadata.label, roles.labels, is_group=False))
    if not roles.metadata.include_sensitive:
        targets += [
            make_target(f"the sensitive column {name!r}", name, column.array.codes)
            for name, column in roles.sensitive.items()
        ]
        if roles.sensitive.shape[1] > 1:
            targets.append(make_target("the group", None, roles.groups))
    return targets


def _check_classes(train_labels: np.ndarray, labels: np.ndarray, metadata: RoleMetadata) -> None:
    """Raise InputError unless `train_labels` has at least two rows of each class."""
    subject = describe_label(metadata.label)
    favourable_count = int(labels.sum())
    if favourable_count in (0, len(labels)):
        raise InputError(
            f"{subject} has only one class: {'every' if favourable_count else 'no'} row is "
            "favourable. Both outcomes are needed; check the column and the favourable value."
        )
    if not 2 <= train_labels.sum() <= len(train_labels) - 2:
        values = metadata.unfavourable
        has_many_values = len(values) >= MAX_BINARY_VALUE_COUNT or RARE_VALUES in values
        raise InputError(
            f"{subject} has too few rows of one class to learn from: {favourable_count:,} of "
            f"{len(labels):,} rows are favourable. Add rows of the rarer outcome."
            + (f" {TASK_ADVICE}" if has_many_values else "")
        )


def _check_class_sizes(train_labels: np.ndarray, label: str | None) -> None:
    """Raise InputError unless two classes have at least two rows each in `train_labels`."""
    if np.count_nonzero(np.bincount(train_labels) >= 2) < 2:
        raise InputError(
            f"{describe_label(label)} has too few rows outside its largest class to learn from. "
            "Add rows of the other classes."
        )


def _summarise_groups(roles: Roles, fit_indices: np.ndarray) -> list[Group]:
    """Return each group's size, and whether its people at `fit_indices` suffice to constrain it."""
    keys, metadata = roles.group_keys, roles.metadata
    check_multiple_groups(keys, metadata.sensitive)
    sizes = count_entities(roles.groups, roles.entities, len(keys))
    fit_entities = take_entities(roles.entities, fit_indices)
    fit_sizes = count_entities(roles.groups[fit_indices], fit_entities, len(keys))
    order = np.argsort(-fit_sizes, kind="stable")
    if fit_sizes[order[1]] < metadata.min_largest_group_size:
        details = "; ".join(f"{', '.join(keys[i])}: {fit_sizes[i]:,}" for i in order[:5])
        raise InputError(
            f"Too few rows in the groups of {format_value_list(metadata.sensitive)}: two groups "
            f"need {metadata.min_largest_group_size} people each outside the test split, but the "
            f"largest are {details}. Add rows, or merge groups."
        )
    constrained_mask = fit_sizes >= metadata.min_group_rows
    constrained_mask[order[:2]] = True
    return [
        Group(key=key, count=int(size), constrained=bool(is_constrained))
        for key, size, is_constrained in zip(keys, sizes, constrained_mask, strict=True)
    ]
