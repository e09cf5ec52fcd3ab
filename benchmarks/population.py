"""A simulated population, in which a model's true gaps can be measured on any number of rows."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr
from scipy.stats import ks_2samp

from benchmarks.studies import SMOKE_ROW_COUNT, Study, build_study, is_smoke_test
from evenhand.core.metrics.fairness import measure_gaps
from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.parameters.run import RunParameters

# A gap measured on this many rows of each group has a standard error of at most 0.0023.
FRESH_ROWS_PER_GROUP = 100_000
DATA = {"label": "outcome", "favourable": 1, "sensitive": "group", "drop": "probability"}


@dataclass(frozen=True)
class Population:
    """Equally large groups, with a categorical column for each entry of `category_counts`."""

    group_count: int = 2
    category_counts: tuple[int, ...] = (12,)

    def sample_table(self, row_count: int, seed: int | list[int]) -> pd.DataFrame:
        """Return the features, `group`, `outcome` and the outcome's true `probability`."""
        rng, effect_rng = np.random.default_rng(seed), np.random.default_rng(0)
        groups = rng.integers(self.group_count, size=row_count)
        offsets = np.linspace(-1, 1, self.group_count)[groups]
        skill, income, proxy = rng.normal(np.outer([0.0, 0.4, 0.9], offsets))
        arrears = rng.poisson(np.exp(-0.3 * offsets))
        table = {
            "skill": skill,
            "income": np.where(rng.random(row_count) < 0.03, np.nan, np.exp(10 + income / 2)),
            "proxy": proxy,
            "arrears": arrears,
        }
        logits = 1.2 * skill + 0.7 * income + 0.3 * proxy + 0.4 * np.tanh(skill * income)
        logits -= 0.4 * arrears
        for index, count in enumerate(self.category_counts):
            codes = (count * ndtr(rng.normal(0.5 * offsets))).astype(int).clip(max=count - 1)
            names = [f"kind {code}" for code in effect_rng.permutation(count)]
            table[f"kind_{index}"] = pd.Categorical.from_codes(codes, names)
            logits += effect_rng.normal(0, 0.4, count)[codes]
        probabilities = expit(logits)
        outcomes = (rng.random(row_count) < probabilities).astype(int)
        return pd.DataFrame(table).assign(group=groups, outcome=outcomes, probability=probabilities)

    def sample_study(self, row_count: int, test_fraction: float, seed: int) -> Study:
        parameters = RunParameters(seed=seed, data=DATA, split={"test": test_fraction})
        return build_study(self.sample_table(row_count, [seed, 1]), None, parameters)

    def measure_true_gaps(
        self, study: Study, models: list[EnsembleModel], with_score_gap: bool = False
    ) -> pd.DataFrame:
        """Return a row of metrics per model, on a large sample that is new for each seed."""
        group_size = SMOKE_ROW_COUNT if is_smoke_test() else FRESH_ROWS_PER_GROUP
        table = self.sample_table(group_size * self.group_count, [study.parameters.seed, 2])
        encoded = study.encoder.encode(study.train.dataset.metadata.schema_.apply(table))
        labels, groups, rows = table["outcome"].to_numpy(), table["group"].to_numpy(), []
        for model in models:
            decisions, logits = model.predict(encoded)
            rows.append(measure_gaps(decisions == 1, labels, groups, self.group_count))
            if with_score_gap:
                pairs = combinations((logits[groups == g] for g in range(self.group_count)), 2)
                rows[-1]["score_gap"] = max(ks_2samp(*p, method="asymp").statistic for p in pairs)
        return pd.DataFrame(rows, dtype=float)
