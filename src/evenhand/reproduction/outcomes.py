"""The decision metrics that every job records."""

import numpy as np

from evenhand.core.metrics.fairness import measure_gaps
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset


def measure_outcomes(decisions: np.ndarray, test: EncodedDataset) -> dict[str, float]:
    """Return the metrics of the boolean `decisions`, and the majority class's accuracy."""
    labels, groups = np.asarray(test.dataset.labels), test.dataset.constrained_groups
    gaps = measure_gaps(decisions, labels, groups, groups.max() + 1)
    return {
        **{name: float(gaps[name]) for name in ("accuracy", "parity_gap", "opportunity_gap")},
        "selection_rate": float(decisions.mean()),
        "majority": float(max(labels.mean(), 1 - labels.mean())),
    }
