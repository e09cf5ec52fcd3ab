"""The false-alarm rate and the power of an audit's drift test, in simulated tables."""

import os
from dataclasses import dataclass

import numpy as np
import pandas as pd

from evenhand.core.data.periods import Periods
from evenhand.core.evaluation.groupings import ComparedGroups
from evenhand.core.evaluation.monitoring import run_drift_tests
from evenhand.core.metrics.group_counts import count_groups

TRIAL_COUNT = 1000


@dataclass(frozen=True)
class Scenario:
    """A table in which the second group's rate is `ratios` times that of the others."""

    group_sizes: tuple[int, ...] = (300, 100)  # rows per period
    period_count: int = 12
    rates: tuple[float, float] = (0.5, 0.5)  # in the first period and in the last
    ratios: tuple[float, float] = (0.8, 0.8)
    is_step: bool = False  # only the last period has the second ratio
    weight_sigma: float = 0.0  # of log-normal weights
    stay: int = 1  # the periods over which a person keeps one decision

    def simulate_alarm_rate(self, trial_count: int, seed: int = 0) -> float:
        rng = np.random.default_rng(seed)
        period_groups = np.repeat(np.arange(len(self.group_sizes)), self.group_sizes)
        times, slots = np.divmod(
            np.arange(self.period_count * len(period_groups)), len(period_groups)
        )
        progress = times / (self.period_count - 1)
        ratios = np.interp(np.floor(progress) if self.is_step else progress, (0, 1), self.ratios)
        rates = np.interp(progress, (0, 1), self.rates)
        rates = rates * np.where(period_groups[slots] == 1, ratios, 1)
        people = (times + slots % self.stay) // self.stay * len(period_groups) + slots
        counts = count_groups(
            pd.DataFrame({"group": period_groups[slots]}, dtype="category"),
            entities=people if self.stay > 1 else None,
            weights=rng.lognormal(0, self.weight_sigma, len(times)) if self.weight_sigma else None,
        )
        groupings = [ComparedGroups(counts, np.zeros(len(self.group_sizes), bool), None)]
        indices = np.arange(self.period_count)
        periods, alarm_count = Periods(None, times, list(map(str, indices)), indices), 0
        for _ in range(trial_count):
            decisions = rng.random(people.max() + 1)[people] < rates
            alarm_count += any(t["drift"] for t in run_drift_tests(periods, decisions, groupings))
        return alarm_count / trial_count


SCENARIOS = {
    "Constant ratio of 0.8": Scenario(),
    "36 periods": Scenario(period_count=36),
    "Six groups, down to 10 rows a period": Scenario((200, 100, 50, 30, 20, 10)),
    "30 and 10 rows a period": Scenario((30, 10)),
    "3% selected": Scenario(rates=(0.03, 0.03)),
    "97% selected, at a ratio of 1": Scenario(rates=(0.97, 0.97), ratios=(1, 1)),
    "Both rates fall by two thirds": Scenario(rates=(0.6, 0.2)),
    "Log-normal weights": Scenario(weight_sigma=1),
    "People keep a decision for 4 periods": Scenario(stay=4),
    "The ratio falls steadily from 0.9 to 0.7": Scenario(ratios=(0.9, 0.7)),
    "The same, with four times the rows": Scenario((1200, 400), ratios=(0.9, 0.7)),
    "The ratio falls steadily from 1 to 0.6": Scenario(ratios=(1, 0.6)),
    "The last period falls from 0.9 to 0.5": Scenario(ratios=(0.9, 0.5), is_step=True),
}


def make_tables() -> dict[str, pd.DataFrame]:
    from benchmarks.studies import SMOKE_VARIABLE  # The tests load this file by its path.

    trial_count = 10 if os.environ.get(SMOKE_VARIABLE) else TRIAL_COUNT
    rows = [
        {
            "Scenario": title,
            "Drift": "no" if scenario.ratios[0] == scenario.ratios[1] else "yes",
            "Alarms (%)": 100 * scenario.simulate_alarm_rate(trial_count),
        }
        for title, scenario in SCENARIOS.items()
    ]
    return {"drift": pd.DataFrame(rows)}
