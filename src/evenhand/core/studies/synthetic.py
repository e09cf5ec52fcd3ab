"""The synthetic table of Gurovich et al. ("Disentangled and Locally Fair Representations")."""

import numpy as np
import pandas as pd

COPY_COUNT = 25  # the paper's d


def generate_rows(row_count: int, bias: float, rng: np.random.Generator) -> pd.DataFrame:
    """Return rows (r, u_r, u_yo, y), where `bias` is the paper's p_z.

    The u_r are noisy copies of a value v that follows the group r, and the u_yo of a value that
    follows the true label yo. A fraction `bias` of the rows take their label from v instead.
    """
    r, yo = rng.integers(2, size=(2, row_count))
    v, vo = rng.normal(r), rng.normal(yo)
    w = rng.normal(v)
    is_biased = rng.permutation(row_count) < round(bias * row_count)
    copies = {
        f"{name}_{copy + 1}": rng.normal(mean)
        for name, mean in (("u_r", v), ("u_yo", vo))
        for copy in range(COPY_COUNT)
    }
    return pd.DataFrame({"r": r, **copies, "y": np.where(is_biased, w > 0, yo)})


def generate_study(
    seed: int, bias: float, train_row_count: int, test_row_count: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return biased training rows and unbiased test rows. `bias` changes only the labels."""
    train_rng, test_rng = np.random.default_rng(seed).spawn(2)
    return generate_rows(train_row_count, bias, train_rng), generate_rows(
        test_row_count, 0.0, test_rng
    )
