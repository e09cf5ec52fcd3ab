"""Tables of rates and impact ratios: those of Local Law 144, and those at each score cut-off."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from evenhand.core.evaluation.audit_results import CutoffRatio, ImpactRow, ImpactTable
from evenhand.core.evaluation.comparisons import count_rows, find_highest_group
from evenhand.core.evaluation.groupings import ComparedGroups
from evenhand.core.metrics.group_counts import format_group
from evenhand.core.metrics.rates import GroupRate


def list_single_columns(groupings: Sequence[ComparedGroups]) -> list[ComparedGroups]:
    return [compared for compared in groupings if len(compared.columns) == 1]


def build_impact_tables(
    measure: Literal["selection_rate", "scoring_rate"],
    outcomes: np.ndarray,
    groupings: Sequence[ComparedGroups],
    memberships: np.ndarray | None,
) -> list[ImpactTable]:
    """Return a table for each sensitive column, and then one for their intersections.

    6 RCNY 5-300 takes each ratio against the highest rate, so no reference group applies.
    """
    tables: list[ImpactTable] = []
    for compared in [*groupings[1:], groupings[0]]:
        counts, group_count = compared.counts, len(compared.counts.keys)
        codes = counts.reportable_codes
        rate = counts.count_rate(outcomes, codes, group_count)
        ratios = _divide_rates(rate, find_highest_group(rate, compared.is_excluded))
        row_counts = count_rows(counts.codes, group_count, memberships)
        rated_counts = count_rows(codes, group_count, memberships)
        selected_counts = count_rows(np.where(outcomes, codes, -1), group_count, memberships)
        is_rated = rate.row_count > 0
        rows: list[ImpactRow] = [
            {
                "group": format_group(group),
                "count": row_counts[code],
                "rated": rated_counts[code],
                "selected": selected_counts[code] if is_rated[code] else None,
                "rate": float(rate.value[code]) if is_rated[code] else None,
                "impact_ratio": None if compared.is_excluded[code] else ratios.get(code),
                "excluded": bool(compared.is_excluded[code]),
            }
            for code, group in enumerate(counts.groups)
        ]
        (unknown_count,) = count_rows(np.where(counts.codes < 0, 0, -1), 1, memberships)
        columns = list(compared.columns)
        tables.append(
            {"measure": measure, "columns": columns, "groups": rows, "unknown": unknown_count}
        )
    return tables


def list_cutoff_ratios(
    decisions: np.ndarray, groupings: Sequence[ComparedGroups]
) -> list[CutoffRatio]:
    """Return the rate and impact ratio of each compared group of each sensitive column."""
    results: list[CutoffRatio] = []
    for compared in list_single_columns(groupings):
        rate = compared.counts.count_rate(decisions, compared.codes, len(compared.counts.keys))
        reference = compared.reference
        if reference is None:
            reference = find_highest_group(rate, compared.is_excluded)
        ratios = _divide_rates(rate, reference)
        results += [
            {
                "column": compared.columns[0],
                "group": compared.counts.keys[code][0],
                "selection_rate": float(rate.value[code]),
                "impact_ratio": ratios.get(code),
            }
            for code in np.flatnonzero(rate.row_count).tolist()
        ]
    return results


def _divide_rates(rate: GroupRate, reference: int | None) -> dict[int, float]:
    """Return each group's rate over that of `reference`; nothing if that is 0 or undefined."""
    if reference is None or not rate.positive_count[reference]:
        return {}
    ratios = rate.value / rate.value[reference]
    return {code: float(ratios[code]) for code in np.flatnonzero(rate.row_count).tolist()}
