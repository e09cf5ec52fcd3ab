"""Generated tables of any shape. Nothing is tuned on them: profile on other tables."""

import numpy as np
import pandas as pd
from scipy.special import ndtr

from benchmarks.speed.probes import GROUP, LABEL

FACTOR_COUNT, SEED = 4, 7919


def generate_table(row_count: int, column_count: int, task: str = "binary") -> pd.DataFrame:
    """Return a group, a label and `column_count` noisy measures of four factors.

    The group shifts one factor, and two others interact in the label. Multiclass has four classes.
    """
    rng = np.random.default_rng([SEED, column_count])
    is_minority = rng.random(row_count) < 0.35
    factors = rng.normal(size=(FACTOR_COUNT, row_count))
    factors[0] -= 0.7 * is_minority
    columns = {}
    for index in range(column_count):
        loading = rng.uniform(0.2, 0.8)
        noise = np.sqrt(1 - loading**2) * rng.normal(size=row_count)
        kind, values = _make_column(index, loading * factors[index % FACTOR_COUNT] + noise, rng)
        columns[f"{kind}_{index}"] = values
    signal = 1.2 * factors[0] + factors[1] + 0.7 * factors[2] * factors[3] - 0.4
    outcome = signal + rng.logistic(size=row_count)
    labels = {
        "binary": (outcome > 0).astype(int),
        "multiclass": np.digitize(outcome, [-2, -0.5, 1]),
        "regression": (100 + 10 * outcome).round(1),
    }
    groups = pd.array(["majority", "minority"], dtype="str").take(is_minority.astype(int))
    return pd.DataFrame(columns | {GROUP: groups, LABEL: labels[task]})


def _make_column(index: int, z_scores: np.ndarray, rng: np.random.Generator) -> tuple[str, object]:
    """Return the kind and the values of the column at `index`. The kinds form a cycle of five."""
    match index % 5:
        case 0:
            level_count = int(rng.integers(3, 25))
            levels = pd.array(
                [f"level {code}" for code in rng.permutation(level_count)], dtype="str"
            )
            codes = (ndtr(z_scores) ** 2 * level_count).astype(int).clip(max=level_count - 1)
            return "type", levels.take(codes)
        case 1:
            is_missing = rng.random(len(z_scores)) < 0.05
            return "balance", np.where(is_missing, np.nan, np.exp(8 + z_scores).round(2))
        case 2:
            return "visits", rng.poisson(np.exp(1 + 0.6 * z_scores))
        case 3:
            return "ratio", ndtr(z_scores).round(3)
    return "flag", pd.array(["no", "yes"], dtype="str").take((z_scores > 0.5).astype(int))
