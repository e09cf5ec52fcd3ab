"""A synthetic credit table whose columns are correlated, as those of a credit bureau are."""

import numpy as np
import pandas as pd
from scipy.special import expit


def make_credit_table(row_count: int, seed: int) -> pd.DataFrame:
    """Return applicants with 16 features that measure five latent factors, `group` and `repaid`."""
    rng = np.random.default_rng(seed)
    is_minority = rng.random(row_count) < 0.3
    means, usage, lateness, history, demand = rng.normal(size=(5, row_count))
    means -= 0.5 * is_minority
    history += 0.3 * means - 0.3 * is_minority
    usage -= 0.3 * means
    lateness += 0.3 * usage

    def add_noise(factor: np.ndarray, deviation: float = 0.4) -> np.ndarray:
        return factor + rng.normal(0, deviation, row_count)

    table = pd.DataFrame(
        {
            "income": np.exp(10.8 + 0.5 * add_noise(means)).round(-2),
            "credit_limit": np.exp(9 + 0.6 * add_noise(means)).round(-2),
            "savings": np.exp(8 + add_noise(means, 0.7)).round(),
            "utilisation": expit(add_noise(usage)).round(3),
            "highest_utilisation": expit(1 + add_noise(usage)).round(3),
            "debt_to_income": (0.6 * expit(add_noise(usage, 0.7))).round(3),
            "late_30_days": rng.poisson(np.exp(add_noise(lateness, 0.2))),
            "late_60_days": rng.poisson(np.exp(add_noise(lateness, 0.2) - 0.7)),
            "months_since_late": np.exp(3 - 0.6 * add_noise(lateness)).round(),
            "oldest_account_months": np.exp(4.7 + 0.5 * add_noise(history)).round(),
            "mean_account_months": np.exp(4 + 0.5 * add_noise(history)).round(),
            "years_employed": np.exp(1.5 + 0.6 * add_noise(history, 1)).round(),
            "inquiries": rng.poisson(np.exp(0.7 + 0.7 * demand)),
            "new_accounts": rng.poisson(np.exp(0.7 * demand)),
            "purpose": rng.choice(["car", "home", "debt", "other"], row_count),
            "term_months": rng.choice([36, 60], row_count),
        }
    )
    logits = 1.8 + 0.5 * means - 0.7 * usage - 0.8 * lateness + 0.4 * history - 0.4 * demand
    logits -= 0.3 * (table["purpose"] == "debt") + 0.3 * (table["term_months"] == 60)
    return table.assign(
        group=np.where(is_minority, "minority", "majority"),
        repaid=rng.random(row_count) < expit(logits),
    )
