"""Assign rows to train, validation and test, or to folds, stratified by group and label."""

import warnings

import numpy as np

from evenhand.core.data.dataset import Dataset, Split
from evenhand.core.data.entities import count_entities, take_entities
from evenhand.core.data.roles import Roles
from evenhand.core.exceptions import EvenhandWarning, InputError
from evenhand.core.parameters.data import SplitParameters
from evenhand.core.utils.text import format_value_list


def assign_splits(roles: Roles, split: SplitParameters, seed: int) -> np.ndarray:
    """Return the `Split` of each row of `roles`, as an int8 array.

    If `roles` has a test table, its rows are the test split and `split.test` is ignored.
    """
    training_table_rows = slice(len(roles.features))
    splits = np.full(len(roles), Split.TEST, dtype=np.int8)
    task, labels = roles.metadata.make_task(), roles.labels
    splits[training_table_rows] = assign_row_splits(
        None if labels is None else task.stratify(labels[training_table_rows]),
        roles.groups[training_table_rows],
        split if roles.test_features is None else split.replace(test=0),
        seed,
        take_entities(roles.entities, training_table_rows),
    )
    return splits


def assign_row_splits(
    strata: np.ndarray | None,
    groups: np.ndarray,
    split: SplitParameters,
    seed: int,
    entities: np.ndarray | None = None,
) -> np.ndarray:
    """Return the `Split` of each row, which is the same for all rows of a person.

    `strata` is the result of `Task.stratify`. In each group, and each stratum within it, every
    split has its fraction to within one person.
    """
    if entities is not None:
        strata, groups, row_to_person = _reduce_to_people(strata, groups, entities)
        return assign_row_splits(strata, groups, split, seed)[row_to_person]
    splits = np.full(len(groups), Split.TRAIN, dtype=np.int8)
    order = _shuffle_within_strata(strata, groups, seed)
    for held_out, fraction in ((Split.TEST, split.test), (Split.VALIDATION, split.validation)):
        # Systematic sampling: select a row whenever the rounded cumulative quota increases.
        is_selected = np.diff(np.floor(np.arange(len(order) + 1) * fraction + 0.5 + 1e-6)) > 0
        splits[order[is_selected]] = held_out
        order = order[~is_selected]
    return splits


def assign_folds(
    strata: np.ndarray | None,
    groups: np.ndarray,
    fold_count: int,
    seed: int,
    entities: np.ndarray | None = None,
) -> np.ndarray:
    """Return a fold from 0 to `fold_count - 1` per row, the same for all rows of a person."""
    if entities is not None:
        strata, groups, row_to_person = _reduce_to_people(strata, groups, entities)
        return assign_folds(strata, groups, fold_count, seed)[row_to_person]
    if not 2 <= fold_count <= len(groups):
        raise InputError(
            f"fold_count must be from 2 to the {len(groups):,} rows, not {fold_count}."
        )
    folds = np.empty(len(groups), dtype=np.int64)
    folds[_shuffle_within_strata(strata, groups, seed)] = np.arange(len(groups)) % fold_count
    return folds


def check_group_coverage(dataset: Dataset) -> None:
    """Raise InputError if the train split lacks a constrained group; warn for another split."""
    groups = dataset.metadata.groups
    for split in Split:
        codes = dataset.groups[dataset.splits == split]
        counts = count_entities(codes, None, len(groups))
        absent = [g.name for g, n in zip(groups, counts, strict=True) if g.constrained and not n]
        message = f"The {split.name.lower()} split has no row of group {format_value_list(absent)}"
        if absent and split == Split.TRAIN:
            raise InputError(f"{message}. Hold out fewer rows, or add rows of that group.")
        if absent and len(codes):
            warnings.warn(f"{message}, so its rates there are undefined.", EvenhandWarning, 2)


def _reduce_to_people(
    strata: np.ndarray | None, groups: np.ndarray, entities: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
    """Return each person's stratum and group, and each row's index among them.

    A person is in the rarest stratum of any of their rows, so every split gets some of it.
    """
    _, first_rows, row_to_person = np.unique(entities, return_index=True, return_inverse=True)
    if strata is not None:
        rarity = np.argsort(np.argsort(np.bincount(strata), kind="stable")[::-1])[strata]
        strata = np.zeros(len(first_rows), np.int64)
        np.maximum.at(strata, row_to_person, rarity)
    return strata, groups[first_rows], row_to_person


def _shuffle_within_strata(strata: np.ndarray | None, groups: np.ndarray, seed: int) -> np.ndarray:
    """Return the row indices sorted by group, then by stratum, then at random."""
    shuffled = np.random.default_rng(seed).permutation(len(groups))
    keys = [groups] if strata is None else [strata, groups]
    return shuffled[np.lexsort([key[shuffled] for key in keys])]
