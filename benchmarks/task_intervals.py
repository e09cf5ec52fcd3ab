"""Coverage of the multiclass and regression intervals, simulated with known true gaps."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from evenhand.core.metrics.class_rates import count_class_rates, estimate_class_gap
from evenhand.core.metrics.intervals import Estimate
from evenhand.core.metrics.means import estimate_mean_gap, measure_group_means
from evenhand.core.metrics.score_gap import estimate_score_gap

REPEATS = 1500
GRID = np.linspace(-6, 6, 6001)  # the values of a simulated normal variable
UNEQUAL_SIZES = [1200, 600, 300, 150, 80, 40]


@dataclass(frozen=True)
class Population:
    """Groups whose predictions take `values` with `probabilities` (groups, values).

    With `is_clustered`, each person has three identical rows and a log-normal weight.
    """

    values: np.ndarray
    probabilities: np.ndarray
    sizes: list[int]
    is_clustered: bool = False

    def make_sampler(self) -> Callable[[np.random.Generator], tuple]:
        """Return a function that draws predictions, groups, entities and weights."""
        cumulative = self.probabilities.cumsum(1)[:, :-1]
        groups = np.repeat(np.arange(len(self.sizes)), self.sizes)
        people = np.arange(len(groups)).repeat(3)

        def draw_sample(rng: np.random.Generator) -> tuple:
            pairs = zip(cumulative, self.sizes, strict=True)
            values = self.values[np.concatenate([c.searchsorted(rng.random(n)) for c, n in pairs])]
            if not self.is_clustered:
                return values, groups, None, None
            return (
                values[people],
                groups[people],
                people,
                rng.lognormal(0, 0.5, len(groups))[people],
            )

        return draw_sample


@dataclass(frozen=True)
class Case:
    measure: str
    name: str
    population: Population

    def compute_true_gap(self) -> float:
        values, probabilities = self.population.values, self.population.probabilities
        if self.measure == "mean gap":
            return round(float(np.ptp(probabilities @ values)), 12)
        if self.measure == "regression parity gap":
            is_last_tie = np.append(np.diff(values) > 0, True)
            probabilities = probabilities.cumsum(1)[:, is_last_tie]
        return round(float(np.ptp(probabilities, axis=0).max()), 12)

    def estimate_gap(self, values, groups, entities, weights) -> Estimate | None:
        group_count, class_count = self.population.probabilities.shape
        if self.measure == "mean gap":
            means = measure_group_means(values, groups, group_count, entities, weights)
            return estimate_mean_gap(means)
        if self.measure == "regression parity gap":
            return estimate_score_gap(values, groups, None, entities, weights)
        rates = count_class_rates(values, class_count, groups, group_count, entities, weights)
        return estimate_class_gap([rates])


def make_class_population(frequencies: list, sizes: list[int], **options: bool) -> Population:
    probabilities = np.array(frequencies) / np.sum(frequencies, axis=1, keepdims=True)
    return Population(np.arange(probabilities.shape[1]), probabilities, sizes, **options)


def make_numeric_population(
    values: np.ndarray, shifts: list[float], sizes: list[int], **options: bool
) -> Population:
    """Return groups whose normal variable has the mean `shifts` and is mapped to `values`."""
    densities = np.exp(-0.5 * (GRID - np.array(shifts)[:, None]) ** 2)
    return Population(values, densities / densities.sum(1, keepdims=True), sizes, **options)


def make_cases() -> list[Case]:
    three, tilted, twelve = [5, 3, 2], [4, 3.5, 2.5], 0.65 ** np.arange(12)
    classes = {
        "3 classes, 2 groups, no gap": make_class_population([three] * 2, [500, 1000]),
        "3 classes, 2 groups": make_class_population([three, tilted], [500, 1000]),
        "3 classes, two tied gaps": make_class_population([three, [3, 5, 2]], [500, 1000]),
        "3 classes, a group of 30": make_class_population([three, [1, 4, 5]], [1000, 30]),
        "12 classes, 2 groups, no gap": make_class_population([twelve] * 2, [60, 2000]),
        "12 classes, 6 groups, no gap": make_class_population([twelve] * 6, UNEQUAL_SIZES),
        "12 classes, 6 groups": make_class_population([twelve] * 5 + [np.ones(12)], UNEQUAL_SIZES),
        "Weights and repeated people": make_class_population(
            [three, tilted], [150, 300], is_clustered=True
        ),
    }
    skewed, tied = np.exp(0.8 * GRID), np.round(GRID).clip(0)
    numbers = {
        "2 groups, no gap": make_numeric_population(GRID, [0, 0], [500, 1000]),
        "2 groups, small gap": make_numeric_population(GRID, [0, 0.1], [500, 1000]),
        "2 groups, wide gap": make_numeric_population(GRID, [0, 1], [500, 1000]),
        "Skewed, a group of 30, no gap": make_numeric_population(skewed, [0, 0], [1000, 30]),
        "Skewed, a group of 30": make_numeric_population(skewed, [0, 0.6], [1000, 30]),
        "Skewed, 6 groups, no gap": make_numeric_population(skewed, [0] * 6, UNEQUAL_SIZES),
        "Skewed, 6 groups": make_numeric_population(skewed, [0] * 5 + [0.8], UNEQUAL_SIZES),
        "Mostly zeros, no gap": make_numeric_population(tied, [0, 0], [100, 1000]),
        "95% zeros, a group of 30, no gap": make_numeric_population(
            (GRID > 1.645) * 1.0, [0, 0], [30, 1000]
        ),
        "Mostly zeros": make_numeric_population(tied, [0.5, 0], [100, 1000]),
        "Weights and repeated people": make_numeric_population(
            GRID, [0, 0.4], [100, 200], is_clustered=True
        ),
    }
    return [
        *(Case("multiclass parity gap", *item) for item in classes.items()),
        *(
            Case(m, *item)
            for m in ("regression parity gap", "mean gap")
            for item in numbers.items()
        ),
    ]


def simulate_bounds(case: Case, repeats: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and the upper bounds of `repeats` samples."""
    rng, draw_sample = np.random.default_rng(0), case.population.make_sampler()
    estimates = pd.DataFrame([case.estimate_gap(*draw_sample(rng)) for _ in range(repeats)])
    return estimates["low"].to_numpy(), estimates["high"].to_numpy()


def make_tables() -> dict[str, pd.DataFrame]:
    rows = []
    for case in make_cases():
        true_gap, (lows, highs) = case.compute_true_gap(), simulate_bounds(case, REPEATS)
        rows.append(
            {
                "Measure": case.measure,
                "Case": case.name,
                "True value": true_gap,
                "Covered": f"{np.mean((lows <= true_gap) & (true_gap <= highs)):.1%}",
                "Wrongly `met`": f"{np.mean(highs < true_gap):.1%}" if true_gap else "impossible",
                "Median high end": np.median(highs),
            }
        )
    return {"task-intervals": pd.DataFrame(rows)}
