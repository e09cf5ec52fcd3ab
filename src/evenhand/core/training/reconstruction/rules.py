"""Validation of `reconstruction.rules`, and their resolution to one rule per feature."""

from collections.abc import Mapping

import numpy as np

from evenhand.core.columns.arrays import Categories
from evenhand.core.data.dataset import Dataset, DatasetMetadata, Split
from evenhand.core.exceptions import InputError
from evenhand.core.parameters.reconstruction import ReconstructionParameters, Rule
from evenhand.core.preprocessing.column_encoders import CategoricalEncoder
from evenhand.core.utils.text import (
    format_suggestion,
    format_value_list,
    make_category_key,
    make_name_key,
)

FIXED = Rule(direction="fixed")


def check_rules(dataset: Dataset, parameters: ReconstructionParameters) -> None:
    """Raise InputError if a rule names an unknown column or has an invalid or missing `order`."""
    for name, rule in resolve_column_rules(parameters.rules, dataset.metadata).items():
        column = dataset.features.columns[name]
        if isinstance(column, Categories):
            observed_codes = np.flatnonzero(column[dataset.splits != Split.TEST].count_rows())
            _check_order(name, rule, [column.values[code] for code in observed_codes])
        elif rule.order:
            raise InputError(
                f"The rule for {name!r} has an `order`, but the column is numeric. Remove `order`."
            )


def resolve_column_rules(rules: Mapping[str, Rule], metadata: DatasetMetadata) -> dict[str, Rule]:
    """Return a rule for every feature, in column order and keyed by the feature's exact name."""
    schema = metadata.schema_
    key_to_feature = {make_name_key(column.name): column.name for column in schema.columns}
    noted_names = [note.column for note in schema.notes]
    column_names = [*key_to_feature.values(), *noted_names, *metadata.sensitive]
    column_keys = {make_name_key(name) for name in column_names}
    for name in [*rules, *(rule.follows for rule in rules.values() if rule.follows is not None)]:
        if make_name_key(name) not in column_keys:
            raise InputError(
                f"A rule names the column {name!r}, which the table does not have."
                f"{format_suggestion(name, column_names)} "
                f"The features are {format_value_list(key_to_feature.values())}."
            )

    key_to_rule = {make_name_key(name): rule for name, rule in rules.items()}
    if len(key_to_rule) < len(rules):
        raise InputError(
            f"Two of the rules for {format_value_list(rules)} name one column. Keep one."
        )
    key_to_rule |= {make_name_key(name): FIXED for name in metadata.sensitive}
    resolved = {}
    for key, name in key_to_feature.items():
        rule = key_to_rule.get(key, Rule())
        if rule.follows is not None:
            primary_key = make_name_key(rule.follows)
            if key_to_rule.get(primary_key, Rule()).follows is not None:
                raise InputError(
                    f"{name!r} follows {rule.follows!r}, which follows a column itself. "
                    "Set `follows` to a column that has no `follows` rule."
                )
            # A column that is not a feature never changes, so neither do its followers.
            primary_name = key_to_feature.get(primary_key)
            rule = FIXED if primary_name is None else rule.replace(follows=primary_name)
        resolved[name] = rule
    return resolved


def compute_category_ranks(encoder: CategoricalEncoder, rule: Rule) -> np.ndarray | None:
    """Return the rank of each of `encoder.categories`, or None if `rule` uses no order."""
    if rule.order:
        ranks = {make_category_key(value): rank for rank, value in enumerate(rule.order)}
        return np.array([ranks[make_category_key(value)] for value in encoder.categories], float)
    if _requires_order(rule):
        numbers = [_parse_number(value) for value in encoder.categories]
        return np.argsort(np.argsort(numbers)).astype(float)
    return None


def _requires_order(rule: Rule) -> bool:
    return rule.direction in ("increase", "decrease") or rule.up != rule.down


def _parse_number(value: str) -> float:
    try:
        return float(make_category_key(value))
    except ValueError:
        return np.nan


def _check_order(name: str, rule: Rule, categories: list[str]) -> None:
    if rule.order:
        order_keys = {make_category_key(value) for value in rule.order}
        if len(order_keys) < len(rule.order):
            raise InputError(f"The order of {name!r} lists a value twice. Keep one.")
        if missing := [value for value in categories if make_category_key(value) not in order_keys]:
            raise InputError(
                f"The order of {name!r} lacks {format_value_list(missing)}. List every category."
            )
        return
    non_numeric = [value for value in categories if np.isnan(_parse_number(value))]
    if non_numeric and _requires_order(rule):
        raise InputError(
            f"The rule for {name!r} depends on the direction of a change, but categories such "
            f"as {format_value_list(non_numeric, 3)} have no order. Set `order`, as in "
            "{direction: increase, order: [low, middle, high]}, or use `fixed` or `free`."
        )
