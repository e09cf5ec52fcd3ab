"""The principal reasons for a binary decision, as a notice of adverse action needs them.

As on a scorecard, a column's contribution is what it cost against the highest-scoring applicants:
its Shapley value less their mean one. Against the average applicant many contributions lie near
zero, where the noise of training decides their order.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from evenhand.core.data.parsing import ParsedTable
from evenhand.core.exceptions import EvenhandWarning, InputError
from evenhand.core.models.explainer import Explainer
from evenhand.core.parameters.base import Parameters
from evenhand.core.parameters.reasons import DEFAULT_MIN_RATIO, ReasonParameters
from evenhand.core.persistence.saved_model import SavedModel
from evenhand.core.scoring.inputs import get_score_columns
from evenhand.core.scoring.outputs import explain_rows
from evenhand.core.utils.names import match_names
from evenhand.core.utils.text import clean_text, format_suggestion, format_value_list, make_name_key

# In logits. An attribution closer to zero may be a float32 rounding error.
MIN_REASON_MAGNITUDE = 1e-4
CONTRIBUTION_DECIMALS = 4
# Related columns share their effect differently in each fit. So a reason is named after the first
# of them that has this fraction of the strongest one's contribution, not after the strongest.
MIN_NAMING_RATIO = 0.3


@dataclass(frozen=True, eq=False)
class ReasonLister:
    """Lists up to `count` reasons per row.

    A factor is one of the user's groups, or a column outside them. A reason is a set of factors
    that are related or have the same code.
    """

    explainer: Explainer
    count: int
    details: bool
    min_ratio: float
    column_names: list[str]  # the features, then a correction's score
    reference_attributions: np.ndarray  # (columns,)
    factors: dict[str, list[int]]  # column indices by name
    reasons: list[np.ndarray]  # factor indices
    codes: list[str | None]  # by factor; empty if the user gave none

    @classmethod
    def from_saved_model(
        cls, saved_model: SavedModel, count: int, overrides: Mapping[str, Any]
    ) -> Self:
        """`overrides` replace the `reasons` parameters that the model's run stored."""
        classifier = saved_model.get_component("classifier")
        explainer, basis = classifier.explainer, classifier.reason_basis
        if (task := explainer.model.task.name) != "binary":
            raise InputError(f"Listing reasons does not apply to {task}: no outcome is adverse.")
        stored = saved_model.estimator.get("run", {}).get("reasons", {})
        parameters = _ReasonConfig.from_mapping({"reasons": {**stored, **overrides}}).reasons
        names = [*explainer.model.encoder.names, *get_score_columns(saved_model)]
        reference = np.zeros(len(names))
        related: list[list[str]] = []
        if basis is not None:
            means = explainer.explain(basis.reference).mean(0)
            reference[: len(means)] = means
            related = basis.related_columns if parameters.group_related else []
        if (min_ratio := parameters.min_ratio) is None:
            min_ratio = 0.0 if basis is None else DEFAULT_MIN_RATIO
        factors = _build_factors(names, parameters.groups)
        codes = _match_codes(list(factors), parameters.codes)
        ungrouped = factors.keys() - parameters.groups.keys()
        related = [[name for name in columns if name in ungrouped] for columns in related]
        reasons = _join_factors(list(factors), related, codes)
        return cls(
            explainer,
            count,
            parameters.details,
            min_ratio,
            names,
            reference,
            factors,
            reasons,
            codes,
        )

    def list_reasons(
        self,
        raw: pd.DataFrame,
        parsed: ParsedTable,
        scores: np.ndarray | None,
        decisions: np.ndarray,
    ) -> pd.DataFrame:
        """Return `reason_1` to `reason_<count>`, each followed by its code and its details."""
        attributions = explain_rows(self.explainer, parsed, scores)
        factor_indices, contributions = self.rank_reasons(attributions, decisions == 0)
        values = self._format_values(raw, scores) if self.details else None
        columns: dict[str, Any] = {}
        for rank, indices in enumerate(factor_indices.T):
            prefix = f"reason_{rank + 1}"
            columns[prefix] = pd.array([*self.factors], dtype="str").take(indices, allow_fill=True)
            if self.codes:
                codes = pd.array(self.codes, dtype="str")
                columns[f"{prefix}_code"] = codes.take(indices, allow_fill=True)
            if values is not None:
                texts = np.where(indices < 0, None, values[np.arange(len(indices)), indices])
                columns[f"{prefix}_value"] = pd.array(texts, dtype="str")
                columns[f"{prefix}_contribution"] = contributions[:, rank]
        return pd.DataFrame(columns)

    def rank_reasons(
        self, attributions: np.ndarray, is_declined: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return (rows, count) factor indices and contributions, which end in -1 and NaN."""
        factor_columns = list(self.factors.values())
        by_factor = _sum_columns(attributions - self.reference_attributions, factor_columns)
        contributions = _sum_columns(by_factor, self.reasons)
        # A reason must also lower the score against the average applicant. Where that applicant is
        # declined too, this could hide the cause of a decline, so the strongest one always counts.
        is_lowering = (
            _sum_columns(_sum_columns(attributions, factor_columns), self.reasons)
            < -MIN_REASON_MAGNITUDE
        )
        is_strongest = contributions == contributions.min(1, keepdims=True)
        is_adverse = contributions < -MIN_REASON_MAGNITUDE
        is_adverse &= is_lowering | (is_strongest & is_declined[:, None])
        contributions = np.where(is_adverse, contributions, 0)
        is_adverse &= contributions <= self.min_ratio * contributions.min(1, keepdims=True)

        names = np.empty(contributions.shape, int)
        for index, members in enumerate(self.reasons):
            parts = by_factor[:, members]
            is_strong = parts <= MIN_NAMING_RATIO * parts.min(1, keepdims=True)
            names[:, index] = members[is_strong.argmax(1)]
        order = np.argsort(contributions, axis=1, kind="stable")[:, : self.count]
        padding = ((0, 0), (0, self.count - order.shape[1]))

        def select_ranked(values: np.ndarray, fill_value: float) -> np.ndarray:
            ranked = np.take_along_axis(np.where(is_adverse, values, fill_value), order, axis=1)
            return np.pad(ranked, padding, constant_values=fill_value)

        rounded = contributions.round(CONTRIBUTION_DECIMALS)
        return select_ranked(names, -1), select_ranked(rounded, np.nan)

    def _format_values(self, raw: pd.DataFrame, scores: np.ndarray | None) -> np.ndarray:
        """Return (rows, factors): a column's value as text, or a group's as `a=1; b=2`."""
        labels = match_names(self.explainer.model.encoder.names, raw.columns.tolist())
        columns = [raw[label] for label in labels] + ([] if scores is None else [pd.Series(scores)])
        texts = []
        for column in columns:
            codes, distinct = pd.factorize(column)
            texts.append(np.array([*map(clean_text, distinct), ""], object)[codes])
        values = np.empty((len(raw), len(self.factors)), object)
        for index, members in enumerate(self.factors.values()):
            if len(members) == 1:
                values[:, index] = np.where(texts[members[0]] == "", None, texts[members[0]])
            else:
                pairs = (f"{self.column_names[j]}=" + texts[j] for j in members)
                values[:, index] = list(map("; ".join, zip(*pairs, strict=True)))
        return values


class _ReasonConfig(Parameters):
    """The block under its name, so that an error names `reasons.<key>`."""

    reasons: ReasonParameters


def _build_factors(names: list[str], groups: Mapping[str, list[str]]) -> dict[str, list[int]]:
    """Return the column indices of each group and of each other column, in the columns' order."""
    owners: dict[int, str] = {}
    for group, members in groups.items():
        for member in members:
            index = _find_index(member, names, f"reasons.groups.{group}", "feature of the model")
            if owners.setdefault(index, group) != group:
                raise InputError(
                    f"reasons.groups has column {member!r} in both {owners[index]!r} and {group!r}."
                )
    factors: dict[str, list[int]] = {}
    group_keys = set(map(make_name_key, groups))
    for index, name in enumerate(names):
        if index not in owners and make_name_key(name) in group_keys:
            raise InputError(
                f"reasons.groups has a group named {name!r}, like a column that is in no group. "
                "Rename the group, or add that column to it."
            )
        factors.setdefault(owners.get(index, name), []).append(index)
    return factors


def _match_codes(names: list[str], codes: Mapping[str, str]) -> list[str | None]:
    if not codes:
        return []
    matched: list[str | None] = [None] * len(names)
    for name, code in codes.items():
        matched[_find_index(name, names, "reasons.codes", "group or ungrouped feature")] = code
    if uncoded := [name for name, code in zip(names, matched, strict=True) if code is None]:
        message = f"reasons.codes has no code for {format_value_list(uncoded)}, so theirs is blank."
        warnings.warn(message, EvenhandWarning, stacklevel=2)
    return matched


def _find_index(name: str, names: list[str], parameter_name: str, noun: str) -> int:
    keys = list(map(make_name_key, names))
    if make_name_key(name) not in keys:
        raise InputError(
            f"{parameter_name} names {name!r}, which is no {noun}.{format_suggestion(name, names)} "
            f"Choose from {format_value_list(names, 30)}."
        )
    return keys.index(make_name_key(name))


def _join_factors(
    factors: list[str], related: list[list[str]], codes: list[str | None]
) -> list[np.ndarray]:
    """Return the factor indices of each reason."""
    sets = [list(map(factors.index, names)) for names in related]
    sets += [[i for i, other in enumerate(codes) if other == code] for code in set(codes) - {None}]
    labels = np.arange(len(factors))  # the first factor of each factor's reason
    for members in filter(None, sets):
        labels[np.isin(labels, labels[members])] = labels[members].min()
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def _sum_columns(values: np.ndarray, sets: Sequence[Any]) -> np.ndarray:
    return np.column_stack([values[:, members].sum(1) for members in sets])
