"""The papers' claims, each checked against the measured results by a stated criterion."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from evenhand.reproduction import paper_values
from evenhand.reproduction.paper_values import FULL, PLAIN
from evenhand.reproduction.plan import FIGURE_2_STUDIES, FIGURE_3_STUDIES, TRADE_OFF_SETTINGS
from evenhand.reproduction.results import (
    METHOD_NAMES,
    STUDY_NAMES,
    Mean,
    Results,
    count_collapsed,
)
from evenhand.reproduction.sweeps import LossSetting

SIGNIFICANCE_Z = 2  # A difference within this many standard errors is inconclusive.
CLUSTER_TOLERANCE_POINTS = 3
YES, NO, UNCLEAR = "yes", "**no**", "unclear"


class Claim(NamedTuple):
    statement: str
    verdict: str
    evidence: str


def assess_lower(first: Mean, second: Mean) -> str:
    """Return YES if `first` is significantly lower than `second`, NO if higher, else UNCLEAR."""
    difference = second.value - first.value
    if not abs(difference) > SIGNIFICANCE_Z * np.hypot(first.error, second.error):
        return UNCLEAR
    return YES if difference > 0 else NO


def assess_at_most(mean: Mean, limit: float) -> str:
    """Return YES if `mean` is at most `limit`, NO if significantly above it, else UNCLEAR."""
    return YES if mean.value <= limit else assess_lower(mean, Mean(limit, 0))


def assess_at_least(mean: Mean, limit: float) -> str:
    return assess_at_most(Mean(-mean.value, mean.error), -limit)


def combine_verdicts(*verdicts: str) -> str:
    """Return the verdict of the conjunction, which is the worst of `verdicts`."""
    return next(verdict for verdict in (NO, UNCLEAR, YES) if verdict in verdicts)


def evaluate_synthetic_claims(results: Results, recipe: str) -> Iterator[Claim]:
    if not results.has_experiment(f"{recipe}/table_1"):
        return

    def compute_acc_a(setting: LossSetting, **filters: float) -> Mean:
        return results.compute_sweep_mean("attribute_accuracy", recipe, setting, **filters)

    def compute_acc_y(setting: LossSetting) -> Mean:
        return results.compute_sweep_mean("accuracy", recipe, setting)

    paper_acc_a, paper_acc_y = paper_values.TABLE_1[FULL]
    records = results.select_sweep(recipe, FULL)
    full_acc_a, full_acc_y = compute_acc_a(FULL), compute_acc_y(FULL)
    yield Claim(
        f"The full method (row 12) reaches Acc y {paper_acc_y}% and Acc a {paper_acc_a}%",
        combine_verdicts(
            assess_at_least(full_acc_y, paper_acc_y / 100),
            assess_at_most(full_acc_a, paper_acc_a / 100),
        ),
        f"Acc y {full_acc_y:%}, Acc a {full_acc_a:%}{_format_collapse_note(records)}",
    )
    if count_collapsed(records) == len(records):
        return  # Comparisons between constant predictors are uninformative.
    plain_acc_a, plain_acc_y = compute_acc_a(PLAIN), compute_acc_y(PLAIN)
    yield Claim(
        "It beats the plain classifier (row 1) on both",
        combine_verdicts(
            assess_lower(plain_acc_y, full_acc_y), assess_lower(full_acc_a, plain_acc_a)
        ),
        f"Row 1 has Acc y {plain_acc_y:%}, Acc a {plain_acc_a:%}",
    )
    for statement, other_setting, row_number in (
        ("L_local lowers Acc a", FULL._replace(local=False), 10),
        ("L_adv lowers Acc a", FULL._replace(adv=False), 8),
        ("Acc a rises with λ3", LossSetting(1.0), 16),
    ):
        other_acc_a = compute_acc_a(other_setting)
        evidence = f"Acc a of rows 12 and {row_number}: {full_acc_a:%} and {other_acc_a:%}"
        yield Claim(statement, assess_lower(full_acc_a, other_acc_a), evidence)
    acc_y_without_rec = compute_acc_y(LossSetting(1.0, rec=False))
    yield Claim(
        "Without L_rec, L_local leaves the label at chance (row 3: Acc y within a point of 50%)",
        assess_at_most(acc_y_without_rec, 0.51),
        f"Acc y {acc_y_without_rec:%}",
    )
    if results.has_experiment(f"{recipe}/table_2"):
        acc_a_at_16 = compute_acc_a(FULL, neighbours=16)
        yield Claim(
            "K = 4 gives a lower Acc a than K = 16",
            assess_lower(full_acc_a, acc_a_at_16),
            f"At λ3 = 0.1, {full_acc_a:%} against {acc_a_at_16:%}",
        )
    if results.has_experiment(f"{recipe}/figure_4"):
        low, high = (compute_acc_a(LossSetting(1.0), bias=bias) for bias in (0.25, 0.75))
        yield Claim(
            f"At λ3 = 1, more bias raises Acc a (paper: {paper_values.FIGURE_4_PEAK}% at 0.75)",
            assess_lower(low, high),
            f"{low:%} at bias 0.25, {high:%} at 0.75",
        )


def evaluate_trade_off_claims(results: Results, recipe: str) -> Iterator[Claim]:
    for study in FIGURE_2_STUDIES + FIGURE_3_STUDIES:
        if not results.has_experiment(f"{recipe}/{study}"):
            continue
        accuracies, gaps = (
            results.compute_sweep_means(metric, recipe, TRADE_OFF_SETTINGS, study=study)
            for metric in ("accuracy", "parity_gap")
        )
        last_records = results.select_sweep(recipe, TRADE_OFF_SETTINGS[-1], study=study)
        yield Claim(
            f"{STUDY_NAMES[study]}: from λ3 = 0 to 1, accuracy and DI both rise",
            combine_verdicts(
                assess_lower(accuracies[0], accuracies[-1]), assess_lower(gaps[0], gaps[-1])
            ),
            f"Accuracy {accuracies[0]:%} to {accuracies[-1]:%}, DI {gaps[0]:.3f} to {gaps[-1]:.3f}"
            + _format_collapse_note(last_records, " at λ3 = 1"),
        )
        if results.has_experiment(f"default/peers_{study}"):
            yield _compare_with_baselines(results, recipe, study, "parity_gap", "DI")
            yield _compare_with_baselines(results, recipe, study, "opportunity_gap", "EO")


def _format_collapse_note(records: pd.DataFrame, suffix: str = "") -> str:
    count = count_collapsed(records)
    return f"; {count} of {len(records)} models give one decision to all{suffix}" if count else ""


def _compare_with_baselines(
    results: Results, recipe: str, study: str, gap_name: str, symbol: str
) -> Claim:
    """Count dominated points: those for which another has a higher accuracy and a lower gap."""
    metrics = ["accuracy", gap_name]
    baselines = results.select_records("peer", study=study, aim=gap_name)
    baseline_points = baselines.groupby(["peer", "strength"])[metrics].mean().to_numpy()
    means = [
        results.compute_sweep_means(metric, recipe, TRADE_OFF_SETTINGS, study=study)
        for metric in metrics
    ]
    points = np.array([[mean.value for mean in column] for column in means]).T
    advantages = (points[:, None] - baseline_points) * [1, -1]  # (ours, baselines, metrics)
    dominated_baseline_count = (advantages > 0).all(-1).any(0).sum()
    dominated_count = (advantages < 0).all(-1).any(1).sum()
    return Claim(
        f"{STUDY_NAMES[study]}: no peer has a better trade-off of accuracy and {symbol}",
        NO if dominated_count else YES,
        f"On both means, a peer beats {dominated_count} of our {len(points)} points, and we beat "
        f"{dominated_baseline_count} of their {len(baseline_points)}",
    )


def evaluate_reconstruction_claims(results: Results, study: str) -> Iterator[Claim]:
    study_name, paper_accuracies = STUDY_NAMES[study], paper_values.TABLE_3[study]
    methods = [method for method in METHOD_NAMES if method != "original"]
    records = {method: results.select_reconstruction(study, method) for method in METHOD_NAMES}

    def compute_mean(metric: str, method: str) -> Mean:
        return Mean.from_values(records[method][metric])

    def format_means(metric: str, format_spec: str) -> str:
        return " and ".join(f"{compute_mean(metric, method):{format_spec}}" for method in methods)

    for statement, metric in (
        ("both methods at least halve ΔFI of f at X̂", "delta_fi"),
        ("both halve ΔFI of f(AE(x)) too (not claimed by the paper)", "end_to_end_delta_fi"),
    ):
        original = compute_mean(metric, "original")
        verdicts = (
            assess_at_most(compute_mean(metric, method), original.value / 2) for method in methods
        )
        yield Claim(
            f"{study_name}: {statement}",
            combine_verdicts(*verdicts),
            f"From {original:.2f} to {format_means(metric, '.2f')}",
        )
    verdicts = (
        assess_at_least(compute_mean("accuracy", method), percentage / 100)
        for method, percentage in paper_accuracies.items()
    )
    yield Claim(
        f"{study_name}: every accuracy of Table III is reached",
        combine_verdicts(*verdicts),
        f"From {compute_mean('accuracy', 'original'):%} to {format_means('accuracy', '%')}",
    )
    worse, better = sorted(methods, key=paper_accuracies.__getitem__)
    difference = Mean.from_values(records[better]["accuracy"] - records[worse]["accuracy"])
    paper_difference = paper_accuracies[better] - paper_accuracies[worse]
    yield Claim(
        f"{study_name}: “{METHOD_NAMES[better]}” is the more accurate method, "
        f"by {paper_difference:.1f} points",
        assess_at_least(difference, paper_difference / 100),
        f"It leads by {difference:%} points",
    )
    for method in methods:
        yield _evaluate_cluster_claim(results, study, method)


def _evaluate_cluster_claim(results: Results, study: str, method: str) -> Claim:
    records = results.select_records("cluster", study=study, method=method)
    means = records.groupby(["clusters", "rank"])["share"].mean()
    max_mean_deviation, max_seed_deviation = (
        100 * (fractions - 0.5).abs().max() for fractions in (means, records["share"])
    )
    published = np.concatenate([*paper_values.CLUSTER_PERCENTAGES[study][method].values()])
    return Claim(
        f"{STUDY_NAMES[study]}, {METHOD_NAMES[method]}: every K-means share, as a mean over seeds, "
        f"is within {CLUSTER_TOLERANCE_POINTS} points of 50%",
        YES if max_mean_deviation <= CLUSTER_TOLERANCE_POINTS else NO,
        f"The farthest is {max_mean_deviation:.1f} points away, and {max_seed_deviation:.1f} in a "
        f"single seed; the paper's is {np.abs(published - 50).max():.2f}",
    )
