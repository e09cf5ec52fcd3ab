"""The frontier of candidates, on the rows used for selection and on the test rows."""

import math
from typing import Any

import numpy as np

from evenhand.core.evaluation.decisions import make_outcomes
from evenhand.core.evaluation.gaps import combine_worst_metrics
from evenhand.core.evaluation.groupings import list_compared_groups
from evenhand.core.evaluation.models import count_dataset_groups
from evenhand.core.evaluation.results import CandidateResult
from evenhand.core.metrics.fairness import TASK_METRICS
from evenhand.core.models.classifier import FairModel
from evenhand.core.parameters.targets import Targets
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset


def evaluate_candidates(
    model: FairModel, test: EncodedDataset, targets: Targets
) -> list[CandidateResult]:
    """Return each candidate's row of the frontier, with its figures on `test`.

    The "choice" figures use no test row, and the "test" figures had no effect on the selection.
    """
    test_values = _measure_candidates(model, test, targets)
    figure_names = dict.fromkeys([*test_values[0], *TASK_METRICS[model.task.name]])
    candidates: list[CandidateResult] = []
    for index, record in enumerate(model.frontier.to_dict("records")):
        row = {str(name): _to_json_value(value) for name, value in record.items()}
        candidates.append(
            {
                "chosen": bool(row.pop("chosen")),
                "qualifies": bool(row.pop("qualifies")),
                "collapsed": bool(row.pop("collapsed")),
                "choice": {name: row.pop(name, None) for name in figure_names},
                "test": test_values[index],
                "settings": row,
            }
        )
    return candidates


def _measure_candidates(
    model: FairModel, test: EncodedDataset, targets: Targets
) -> list[dict[str, float | None]]:
    """Return each candidate's point values, at its own threshold and without the withheld rows."""
    labels, counts = np.asarray(test.dataset.labels), count_dataset_groups(test.dataset)
    groupings = list_compared_groups(counts, targets, test.dataset.metadata)
    results = []
    for blend, logits in zip(
        model.blends, model.predict_candidate_logits(test.encoded), strict=True
    ):
        decisions = model.task.decide(logits, blend.logit_threshold)
        outcomes = make_outcomes(decisions, labels, logits, counts, model.task, policy=model.policy)
        gaps = [outcomes.estimate_gaps(each) for each in groupings if each.has_targets]
        estimates = outcomes.estimate_frontier_figures() | combine_worst_metrics(gaps, gaps[0])
        results.append({name: each["value"] if each else None for name, each in estimates.items()})
    return results


def _to_json_value(value: Any) -> Any:
    """Convert a NumPy scalar to Python, and a non-finite float to None."""
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
