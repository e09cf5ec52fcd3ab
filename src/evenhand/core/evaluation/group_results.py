"""Each group's own figures: its size, and those of its task."""

from typing import cast

import numpy as np

from evenhand.core.data.entities import count_entities
from evenhand.core.evaluation.groupings import ComparedGroups
from evenhand.core.evaluation.outcomes import Figures, Outcomes
from evenhand.core.evaluation.results import GroupRates, GroupResult
from evenhand.core.metrics.rates import RATE_CONDITIONS


def describe_groups(outcomes: Outcomes, compared: ComparedGroups) -> list[GroupResult]:
    """Return the figures of every group, whether or not it is excluded from the gaps."""
    counts = compared.counts
    rates = _describe_rates(outcomes, counts.codes, len(counts.keys))
    comparisons = outcomes.compare_groups(compared)
    results = [
        {
            "group": group,
            "excluded": bool(compared.is_excluded[code]),
            **rates[code],
            **dict.fromkeys(["impact_ratio", "auc", "calibration"]),
            **comparisons[code],
        }
        for code, group in enumerate(counts.groups)
    ]
    return cast(list[GroupResult], results)


def describe_unknown_group(outcomes: Outcomes, compared: ComparedGroups) -> GroupRates | None:
    """Return the figures of the rows whose group is unknown, or None if there are none."""
    is_unknown = compared.counts.codes < 0
    if not is_unknown.any():
        return None
    return cast(GroupRates, _describe_rates(outcomes, np.where(is_unknown, 0, -1), 1)[0])


def _describe_rates(outcomes: Outcomes, codes: np.ndarray, code_count: int) -> list[Figures]:
    entities = outcomes.counts.entities
    rated_codes = np.where(outcomes.counts.is_reportable, codes, -1)
    sizes = {
        "count": outcomes.counts.count_rows_by_code(codes, code_count),
        "rated": outcomes.counts.count_rows_by_code(rated_codes, code_count),
        "people": count_entities(codes, entities, code_count),
        "rated_people": count_entities(rated_codes, entities, code_count),
    }
    return [
        {name: int(size[code]) for name, size in sizes.items()}
        | dict.fromkeys(RATE_CONDITIONS)
        | figures
        for code, figures in enumerate(outcomes.describe_rows(rated_codes, code_count))
    ]
