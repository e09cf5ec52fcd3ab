"""Coverage of the intervals and error rates of the verdict, simulated with known true gaps.

For each case it counts how often the 95% interval contains the true value, how often the verdict is
`met` when the truth is just beyond the target (the worst case for a wrong `met`), and how often
it is `met` when the truth is four standard errors inside the target.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, product
from math import comb

import numpy as np
import pandas as pd

from evenhand.core.evaluation.explanations import measure_explanations
from evenhand.core.evaluation.shapley_sampling import sample_shapley
from evenhand.core.evaluation.value_functions import ValueFunction
from evenhand.core.evaluation.verdict import evaluate_targets
from evenhand.core.metrics import intervals
from evenhand.core.metrics.attributions import compute_explanation_gap
from evenhand.core.metrics.fairness import METRICS
from evenhand.core.metrics.intervals import Estimate
from evenhand.core.metrics.rates import GroupRate
from evenhand.core.parameters.evaluation import EvaluationParameters
from evenhand.core.parameters.targets import Targets

REPEATS = 4000
EXPLANATION_REPEATS = 300  # Each repeat samples Shapley values.
LEVELS = np.array([-2.0, -1.0, 0.0, 1.0, 2.0, 5.0])  # the values of a simulated column


@dataclass(frozen=True)
class Case:
    """`standard_error` is the standard error of the pair of groups that determines the metric."""

    metric_key: str
    name: str
    true_value: float
    standard_error: float
    draw: Callable[[np.random.Generator], Estimate | None]


@dataclass(frozen=True)
class Outcome:
    coverage: float
    wrongly_met: float | None  # None where no target could be stricter than the truth
    rightly_met: float


def make_gap_case(name: str, rates: list[float], row_counts: list[int]) -> Case:
    return Case(
        "parity_gap",
        name,
        *_compute_max_pair_gap(rates, row_counts),
        lambda rng: intervals.estimate_gap(_draw_rate(rates, row_counts, rng)),
    )


def make_odds_case(name: str, *rate_specs: tuple[list[float], list[int]]) -> Case:
    return Case(
        "odds_gap",
        name,
        *max(_compute_max_pair_gap(*rate) for rate in rate_specs),
        lambda rng: intervals.estimate_gap(*(_draw_rate(*rate, rng) for rate in rate_specs)),
    )


def make_ratio_case(name: str, rates: list[float], row_counts: list[int]) -> Case:
    ratio = min(rates) / max(rates)
    standard_error = max(
        ratio * np.sqrt((1 - p) / (p * n) + (1 - q) / (q * m))
        for (p, n), (q, m) in combinations(zip(rates, row_counts, strict=True), 2)
        if min(p, q) / max(p, q) == ratio
    )
    return Case(
        "impact_ratio",
        name,
        ratio,
        standard_error,
        lambda rng: intervals.estimate_ratio(_draw_rate(rates, row_counts, rng)),
    )


@dataclass(frozen=True)
class ExplanationStudy:
    """A model, and groups whose columns are independent and take a few values each.

    So the exact Shapley values and the exact gap are finite sums. The background is a sample of
    the groups' mixture; with `background_row_count=0` it is the explained rows, as in an audit.
    """

    predict_logits: Callable[[np.ndarray], np.ndarray]
    distributions: list[list[np.ndarray]]  # by group and column, the probabilities of LEVELS
    people_counts: list[int]
    background_row_count: int = 5000
    rows_per_person: int = 1

    def estimate_gap(self, rng: np.random.Generator) -> Estimate | None:
        """Draw a test set and a background, and sample Shapley values and estimate the gap."""
        people_codes = np.repeat(np.arange(len(self.people_counts)), self.people_counts)
        entities = np.arange(len(people_codes)).repeat(self.rows_per_person)
        rows = self._draw_rows(people_codes, rng)[entities]
        background, background_entities = rows, entities
        if self.background_row_count:
            codes = rng.choice(people_codes, self.background_row_count)
            background, background_entities = self._draw_rows(codes, rng), None

        def make_value_function(indices: np.ndarray) -> ValueFunction:
            other = background[indices]
            return lambda masks: self.predict_logits(np.where(masks[:, None], rows, other))

        seed = int(rng.integers(2**31))
        return measure_explanations(
            sample_shapley(make_value_function, rows.shape, len(background), seed),
            people_codes[entities],
            [{"group": str(code)} for code in range(len(self.people_counts))],
            [f"x{j}" for j in range(rows.shape[1])],
            EvaluationParameters(permutations=19),
            seed,
            entities,
            background_entities,
        )["explanation_gap"]

    def compute_exact_gap(self) -> tuple[float, float]:
        """Return the gap, and its standard error with exact Shapley values."""
        joints = np.array([reduce(np.multiply.outer, group) for group in self.distributions])
        magnitudes = np.abs(
            compute_exact_shapley(self.predict_logits, np.average(joints, 0, self.people_counts))
        )
        weights = joints.reshape(len(joints), -1)
        importances = weights @ magnitudes

        def compute_pair(first: int, other: int) -> tuple[float, float]:
            gap, variance = float(compute_explanation_gap(importances[[first, other]])), 0.0
            signs = np.where(importances[first] < importances[other], -1, 1)
            total = importances[[first, other]].sum() / 2
            for group, side in ((first, 1), (other, -1)):
                influence = (magnitudes - importances[group]) @ (side * signs - gap / 2) / total
                variance += weights[group] @ influence**2 / self.people_counts[group]
            return gap, np.sqrt(variance)

        return max(compute_pair(*pair) for pair in combinations(range(len(joints)), 2))

    def _draw_rows(self, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        cumulative = np.cumsum(self.distributions, -1)[codes, :, :-1]
        return LEVELS[(rng.random((*cumulative.shape[:2], 1)) >= cumulative).sum(-1)]


def compute_exact_shapley(
    predict_logits: Callable[[np.ndarray], np.ndarray], background: np.ndarray
) -> np.ndarray:
    """Return (grid points, columns) Shapley values, by enumerating the coalitions.

    `background` has an axis for each column, and holds the probability of each point of the grid.
    """
    count = background.ndim
    outputs = predict_logits(np.stack(np.meshgrid(*[LEVELS] * count, indexing="ij"), -1))
    values = np.zeros((count, *background.shape))
    for mask in product([False, True], repeat=count):
        present, absent = (tuple(np.flatnonzero(np.equal(mask, side))) for side in (True, False))
        mean = (outputs * background.sum(present, keepdims=True)).sum(absent, keepdims=True)
        for column, is_present in enumerate(mask):
            weight = 1 / (count * comb(count - 1, len(present) - is_present))
            values[column] += weight * mean if is_present else -weight * mean
    return values.reshape(count, -1).T


def compute_additive_logits(x: np.ndarray) -> np.ndarray:
    return x.sum(-1) / 2


def compute_interacting_logits(x: np.ndarray) -> np.ndarray:
    """Products of two and three columns, in which the first column always takes part."""
    return (x.sum(-1) + x[..., 0] * x[..., 1] * (1 + x[..., 2] / 2)) / 4


def compute_tree_logits(x: np.ndarray) -> np.ndarray:
    """A decision tree of depth three on four columns."""
    u, v, w, z = np.moveaxis(x, -1, 0)
    return np.where(u > 0, np.where(v > 0, 3.0 * (w > 0), -1.0), np.where(z > 0, 2.0, v < 0))


def make_explanation_cases() -> list[Case]:
    wide, narrow = np.array([1, 4, 6, 4, 1, 0]) / 16, np.array([0, 3, 10, 3, 0, 0]) / 16
    constant, skewed = np.eye(len(LEVELS))[2], np.array([0, 0, 80, 10, 6, 4]) / 100
    common, rare = (np.array([0, 0, 1 - p, p, 0, 0]) for p in (0.4, 0.05))
    same, tilted = [wide] * 4, [narrow, skewed, narrow, common]
    fixed, mixed = [constant, wide, wide], [rare, skewed, common, wide]
    additive, interacting = compute_additive_logits, compute_interacting_logits
    tree = compute_tree_logits
    studies = {
        "2 groups, no gap": ExplanationStudy(additive, [same[:3]] * 2, [500, 1000]),
        "2 groups, all columns differ": ExplanationStudy(tree, [same, tilted], [500, 1000]),
        "Constant column, additive": ExplanationStudy(additive, [fixed, same[:3]], [2000] * 2, 0),
        "Constant column, interactions": ExplanationStudy(
            interacting, [fixed, same[:3]], [2000] * 2
        ),
        "One-hot and skewed columns": ExplanationStudy(
            interacting, [mixed, [common, skewed, rare, wide]], [500, 1000], 0
        ),
        "2 groups, one of 30": ExplanationStudy(tree, [tilted, same], [30, 1000]),
        "Background of 30 rows": ExplanationStudy(interacting, [same, tilted], [500, 1000], 30),
        "5 rows per person": ExplanationStudy(tree, [same, tilted], [100, 200], 0, 5),
        "6 equal groups, no gap": ExplanationStudy(tree, [same] * 6, [300] * 6),
        "6 groups, one differs": ExplanationStudy(tree, [same] * 5 + [tilted], [300] * 6),
    }
    return [
        Case("explanation_gap", name, *study.compute_exact_gap(), study.estimate_gap)
        for name, study in studies.items()
    ]


def make_cases() -> list[Case]:
    unequal = [3000, 1500, 800, 400, 200, 100]
    spread = [0.2, 0.24, 0.26, 0.3, 0.32, 0.4]
    rate_cases = [
        ("2 groups, no gap", [0.17, 0.17], [5400, 10800]),
        ("2 groups, small gap", [0.16, 0.18], [5400, 10800]),
        ("2 groups, wide gap", [0.4, 0.6], [950, 630]),
        ("2 groups, one of 40", [0.2, 0.35], [40, 2000]),
        ("2 groups, rare decision", [0.02, 0.04], [1000, 1000]),
        ("6 equal groups, no gap", [0.3] * 6, [1000] * 6),
        ("6 unequal groups, no gap", [0.3] * 6, unequal),
        ("6 unequal groups, spread", spread, unequal),
        ("6 groups, two tied sets", [0.3] * 3 + [0.4] * 3, [1000] * 6),
    ]
    return [
        *(make_gap_case(*case) for case in rate_cases),
        *(make_ratio_case(*case) for case in rate_cases),
        make_odds_case("2 groups, no gap", ([0.6, 0.6], [600, 3200]), ([0.1, 0.1], [4800, 7600])),
        make_odds_case("2 groups, tied gaps", ([0.6, 0.7], [900] * 2), ([0.3, 0.4], [900] * 2)),
        make_odds_case("6 equal groups, no gap", ([0.6] * 6, [1000] * 6), ([0.1] * 6, [1000] * 6)),
        make_odds_case("6 unequal groups, no gap", ([0.6] * 6, unequal), ([0.1] * 6, unequal)),
        make_odds_case("6 unequal groups, spread", (spread, unequal), ([0.1] * 6, unequal)),
        *make_explanation_cases(),
    ]


def simulate_case(case: Case, repeats: int, seed: int = 0) -> Outcome:
    rng = np.random.default_rng(seed)
    estimates = [case.draw(rng) for _ in range(repeats)]
    metric = METRICS[case.metric_key]

    def compute_met_fraction(limit: float) -> float:
        targets = Targets.from_mapping({metric.parameter_name: limit})
        evaluations = (
            {case.metric_key: estimate, "rows": 1, "groups": []} for estimate in estimates
        )
        return float(
            np.mean(
                [
                    evaluate_targets(evaluation, targets, ["group"])["verdict"] == "met"
                    for evaluation in evaluations
                ]
            )
        )

    too_strict = case.true_value - metric.sign * 1e-6
    return Outcome(
        float(
            np.mean(
                [estimate["low"] <= case.true_value <= estimate["high"] for estimate in estimates]
            )
        ),
        compute_met_fraction(too_strict) if 0 <= too_strict <= 1 else None,
        compute_met_fraction(
            float(np.clip(case.true_value + metric.sign * 4 * case.standard_error, 0, 1))
        ),
    )


def _draw_rate(rates: list[float], row_counts: list[int], rng: np.random.Generator) -> GroupRate:
    return GroupRate(rng.binomial(row_counts, rates), np.array(row_counts))


def _compute_max_pair_gap(rates: list[float], row_counts: list[int]) -> tuple[float, float]:
    return max(
        (abs(p - q), np.sqrt(p * (1 - p) / n + q * (1 - q) / m))
        for (p, n), (q, m) in combinations(zip(rates, row_counts, strict=True), 2)
    )


def make_tables() -> dict[str, pd.DataFrame]:
    rows = []
    for case in make_cases():
        outcome = simulate_case(
            case, EXPLANATION_REPEATS if METRICS[case.metric_key].uses_explanations else REPEATS
        )
        false_met_rate = (
            "impossible" if outcome.wrongly_met is None else f"{outcome.wrongly_met:.1%}"
        )
        rows.append(
            {
                "Measure": METRICS[case.metric_key].name,
                "Case": case.name,
                "True value": case.true_value,
                "Covered": f"{outcome.coverage:.1%}",
                "Wrongly `met`": false_met_rate,
                "`met` at 4 SE inside": f"{outcome.rightly_met:.1%}",
            }
        )
    return {"intervals": pd.DataFrame(rows)}
