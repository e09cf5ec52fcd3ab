"""Differences between two models on the same rows, with errors that allow for the pairing.

Errors come from each row's influence, summed by person. A rate's error includes one discordant
person in each direction, so that models which agree on a few rows do not get an error of zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from evenhand.core.metrics.auc import compute_auc_influences
from evenhand.core.metrics.intervals import Z_95, Estimate, make_estimate

DISCORDANT_PSEUDOCOUNT = 2


class GroupCodes(NamedTuple):
    """One grouping: each row's group or -1, the number of groups, and the reference's index."""

    codes: np.ndarray
    group_count: int
    reference: int | None


class GroupPair(NamedTuple):
    """The ratio of the rates of two groups of the grouping at `grouping_index`."""

    grouping_index: int
    numerator: int
    denominator: int


@dataclass(frozen=True)
class Difference:
    """A difference `value`. Each bound is the most extreme of its (centre, error) rows."""

    value: float
    lower_terms: np.ndarray  # (terms, 2)
    upper_terms: np.ndarray

    @classmethod
    def from_error(cls, value: float, standard_error: float) -> Self:
        terms = np.array([[value, standard_error]])
        return cls(float(value), terms, terms)

    def compute_bounds(self, z: float) -> tuple[float, float]:
        """Return the bounds at `z` standard errors."""
        low, high = (self.lower_terms @ [1, -z]).min(), (self.upper_terms @ [1, z]).max()
        return float(min(low, self.value)), float(max(high, self.value))

    def to_estimate(self) -> Estimate | None:
        return make_estimate(self.value, *self.compute_bounds(Z_95))


class _Rates(NamedTuple):
    values: np.ndarray  # (groups,), NaN without rows
    influences: sparse.csc_array  # (people, groups)
    pseudo_variances: np.ndarray  # (groups,)


@dataclass(frozen=True)
class PairedSample:
    """The person, as a code from 0, and the weight of each row."""

    people: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_rows(
        cls, row_count: int, entities: np.ndarray | None, weights: np.ndarray | None
    ) -> Self:
        return cls(
            np.arange(row_count) if entities is None else pd.factorize(entities)[0],
            np.ones(row_count) if weights is None else weights,
        )

    def compare_aucs(self, before: np.ndarray, after: np.ndarray, labels: np.ndarray) -> Difference:
        """Return the AUC of the scores `after` less that of `before`. Label -1 is ignored."""
        rows = labels >= 0
        (old, old_influences), (new, new_influences) = (
            compute_auc_influences(scores[rows], labels[rows], self.weights[rows])
            for scores in (before, after)
        )
        totals = np.bincount(self.people[rows], new_influences - old_influences)
        return Difference.from_error(new - old, float(np.linalg.norm(totals)))

    def compare_subset_rates(
        self, outcomes: np.ndarray, before: np.ndarray, after: np.ndarray
    ) -> Difference:
        """Return the rate of `outcomes` in the row mask `after`, less that in `before`."""
        old, new = (self._count_rates(outcomes, np.where(m, 0, -1), 1) for m in (before, after))
        variance = (new.influences - old.influences).power(2).sum() + new.pseudo_variances[0]
        return Difference.from_error(new.values[0] - old.values[0], np.sqrt(variance))

    def find_worst_pair(
        self, decisions: np.ndarray, groupings: Sequence[GroupCodes]
    ) -> tuple[GroupPair, float] | None:
        """Return the pair with the lowest ratio of selection rates, and that ratio."""
        worst = []
        for index, grouping in enumerate(groupings):
            rates = self._count_rates(decisions, *grouping[:2]).values
            numerators, denominators = _list_ordered_pairs(rates, grouping.reference)
            if len(ratios := rates[numerators] / rates[denominators]):
                i = ratios.argmin()
                worst.append((GroupPair(index, numerators[i], denominators[i]), float(ratios[i])))
        return min(worst, key=lambda item: item[1], default=None)

    def compare_impact_ratios(
        self,
        before: np.ndarray,
        after: np.ndarray,
        groupings: Sequence[GroupCodes],
        before_pair: GroupPair,
    ) -> Difference | None:
        """Return the lowest ratio of the decisions `after`, less the lowest of `before`.

        For the lower bound, every pair of `after` is compared with `before_pair`. That is valid for
        any `before_pair` chosen on other rows, and tightest if it is the worst pair.
        """
        old, new = (self.find_worst_pair(decisions, groupings) for decisions in (before, after))
        if old is None or new is None:
            return None
        lower_terms = self._compare_pairs(before, before_pair, after, groupings)
        upper_terms = self._compare_pairs(after, new[0], before, groupings) * [-1, 1]
        if not (np.isfinite(lower_terms).all() and np.isfinite(upper_terms).all()):
            return None
        return Difference(min(new[1], 1) - min(old[1], 1), lower_terms, upper_terms)

    def _compare_pairs(
        self,
        first: np.ndarray,
        pair: GroupPair,
        second: np.ndarray,
        groupings: Sequence[GroupCodes],
    ) -> np.ndarray:
        """Return (pairs, 2): each ratio of `second` less `first`'s at `pair`, and its error."""
        fixed = self._count_rates(first, *groupings[pair.grouping_index][:2])
        numerators, denominators = np.array([pair.numerator]), np.array([pair.denominator])
        (fixed_ratio,), gradient = _differentiate_ratios(fixed.values, numerators, denominators)
        fixed_influences, terms = fixed.influences @ gradient[0], []
        for grouping in groupings:
            rates = self._count_rates(second, *grouping[:2])
            pairs = _list_ordered_pairs(rates.values, grouping.reference)
            ratios, gradients = _differentiate_ratios(rates.values, *pairs)
            covariance = (rates.influences.T @ rates.influences).toarray()
            variances = (
                (gradients @ (covariance + np.diag(rates.pseudo_variances)) * gradients).sum(1)
                - 2 * gradients @ (rates.influences.T @ fixed_influences)
                + fixed_influences @ fixed_influences
            )
            terms.append(np.column_stack([ratios, np.sqrt(variances.clip(0))]))
            if grouping.reference is not None:  # A ratio above 1 counts as 1.
                terms.append(np.array([[1, np.linalg.norm(fixed_influences)]]))
        return np.vstack(terms) - [np.minimum(fixed_ratio, 1), 0]

    def _count_rates(self, outcomes: np.ndarray, codes: np.ndarray, group_count: int) -> _Rates:
        rows = codes >= 0
        codes, weights, outcomes = codes[rows], self.weights[rows], outcomes[rows]
        totals = np.bincount(codes, weights, group_count)
        values = np.bincount(codes, weights * outcomes, group_count) / np.where(
            totals, totals, np.nan
        )
        indices, shape = (self.people[rows], codes), (self.people.max() + 1, group_count)
        fractions = weights / totals[codes]
        inverse_sizes = sparse.csc_array((fractions, indices), shape).power(2).sum(0)
        influences = sparse.csc_array((fractions * (outcomes - values[codes]), indices), shape)
        return _Rates(values, influences, DISCORDANT_PSEUDOCOUNT * inverse_sizes**2)


def _list_ordered_pairs(rates: np.ndarray, reference: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the numerator and the denominator of each defined ratio that a grouping compares."""
    is_compared = np.outer(rates >= 0, rates > 0) & ~np.eye(len(rates), dtype=bool)
    if reference is None:
        is_compared &= rates[:, None] <= rates
    else:
        is_compared &= np.arange(len(rates)) == reference
    numerators, denominators = np.nonzero(is_compared)
    return numerators, denominators


def _differentiate_ratios(
    rates: np.ndarray, numerators: np.ndarray, denominators: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ratios (pairs,), NaN if undefined, and their gradients (pairs, groups)."""
    inverses = 1 / np.where(rates[denominators] > 0, rates[denominators], np.nan)
    ratios, pair_indices = rates[numerators] * inverses, np.arange(len(numerators))
    gradients = np.zeros((len(numerators), len(rates)))
    gradients[pair_indices, numerators] = inverses
    gradients[pair_indices, denominators] = -ratios * inverses
    return ratios, gradients
