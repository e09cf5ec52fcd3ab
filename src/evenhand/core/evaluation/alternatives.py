"""Compare each alternative with the existing model on the test rows.

The alternatives are not ranked on these rows. Each claim about one of them is tested at an error
rate that is divided among all (Bonferroni), so a reader may pick any that passes.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import NormalDist

import numpy as np

from evenhand.core.constraints import build_groupings, encode_grouping
from evenhand.core.data.dataset import Dataset
from evenhand.core.evaluation.alternative_results import (
    AlternativeComparison,
    AlternativeResult,
    AlternativesEvaluation,
    AlternativesMetrics,
    Cost,
    GroupImpact,
)
from evenhand.core.evaluation.groupings import list_compared_groups
from evenhand.core.evaluation.models import count_dataset_groups
from evenhand.core.evaluation.parallel import run_jobs
from evenhand.core.evaluation.performance import estimate_fraction
from evenhand.core.evaluation.results import get_estimate
from evenhand.core.evaluation.run import evaluate_classifier
from evenhand.core.metrics.fairness import METRICS
from evenhand.core.metrics.group_counts import GroupCounts
from evenhand.core.metrics.intervals import ERROR_RATE, Z_95, estimate_group_ratios, estimate_rate
from evenhand.core.metrics.paired import Difference, GroupCodes, GroupPair, PairedSample
from evenhand.core.models.alternatives import Alternative, AlternativeSearch, select_inputs
from evenhand.core.models.classifier import Classifier
from evenhand.core.models.protocols import Predictions
from evenhand.core.parameters.alternatives import AlternativesParameters
from evenhand.core.parameters.evaluation import EvaluationParameters
from evenhand.core.parameters.targets import Targets
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset


@dataclass(frozen=True)
class _Measurement:
    result: AlternativeResult
    predictions: Predictions
    classifier: Classifier

    @property
    def is_selected(self) -> np.ndarray:
        return self.predictions.decisions == 1


def evaluate_alternatives(
    search: AlternativeSearch,
    train: EncodedDataset,
    test: EncodedDataset,
    targets: Targets,
    parameters: AlternativesParameters,
    evaluation: EvaluationParameters,
    seed: int,
) -> tuple[AlternativesMetrics, dict[str, Classifier]]:
    """Return the keys of metrics.json, and each alternative with its verdict, by name."""
    if not search.alternatives and not search.skipped_reason:
        return {}, {}
    summary: AlternativesEvaluation = {
        "skipped": search.skipped_reason,
        "selection_rate": search.selection_rate,
        "rows": len(test),
        "auc_tolerance": parameters.auc_tolerance,
        "bad_rate_tolerance": parameters.bad_rate_tolerance,
        "models": [],
        "found": [],
    }
    metrics: AlternativesMetrics = {"alternatives": summary, "score_check": search.score_check}
    if search.skipped_reason:
        return metrics, {}
    evaluator = _Evaluator(train, test, targets, parameters, evaluation, seed)
    existing, *others = run_jobs(
        {each.name: partial(evaluator.measure_model, each) for each in search.alternatives}
    ).values()
    worst_pair = evaluator.find_training_pair(search.alternatives[0])
    z = max(NormalDist().inv_cdf(1 - ERROR_RATE / max(len(others), 1)), Z_95)
    for other in others:
        difference = evaluator.compare_models(existing, other, worst_pair, z)
        other.result["difference"] = difference
        if difference["lowers_disparity"] and difference["cost"] == "none":
            summary["found"].append(other.result["name"])
    summary["models"] = [each.result for each in (existing, *others)]
    return metrics, {each.result["name"]: each.classifier for each in others}


def classify_cost(
    auc: Difference | None,
    bad_rate: Difference | None,
    auc_tolerance: float,
    bad_rate_tolerance: float,
    z: float,
) -> Cost:
    """Return the cost of an alternative. Both tolerances are absolute.

    A loss is measurable at 95%, and ruled out only at `z` standard errors. Both choices count
    against "none".
    """
    if auc is None or bad_rate is None:
        return "undetermined"
    is_measurable = auc.compute_bounds(Z_95)[1] < 0 or bad_rate.compute_bounds(Z_95)[0] > 0
    if (
        auc.compute_bounds(z)[0] >= -auc_tolerance
        and bad_rate.compute_bounds(z)[1] <= bad_rate_tolerance
    ):
        return "small" if is_measurable else "none"
    return "measurable" if is_measurable else "undetermined"


@dataclass(frozen=True)
class _Evaluator:
    train: EncodedDataset
    test: EncodedDataset
    targets: Targets
    parameters: AlternativesParameters
    evaluation: EvaluationParameters
    seed: int

    @cached_property
    def counts(self) -> GroupCounts:
        return count_dataset_groups(self.test.dataset)

    @cached_property
    def labels(self) -> np.ndarray:
        """The test labels, with -1 where a figure would disclose a rate of under five people."""
        return self.counts.mask_total_labels(np.asarray(self.test.dataset.labels), by_label=True)

    def measure_model(self, alternative: Alternative) -> _Measurement:
        """Return the figures of `alternative` alone."""
        model = alternative.model
        if self.targets.confidence and model.is_certified is None:
            model = replace(model, is_certified=False)
        train, test = (
            select_inputs(rows, model.selected.encoder, has_scores=model.is_correction)
            for rows in (self.train, self.test)
        )
        metrics = evaluate_classifier(
            model, train, test, self.targets, self.evaluation, self.seed, always_explain=False
        )
        predictions, figures = model.selected.predict(test.encoded), metrics["model"]
        is_selected = predictions.decisions == 1
        is_counted = is_selected & (self.labels >= 0)
        result: AlternativeResult = {
            "name": alternative.name,
            "kind": alternative.kind,
            "fitted_to_targets": alternative.is_fitted_to_targets,
            "goal_ratio": alternative.goal_ratio,
            "dropped_column": alternative.dropped_column,
            "verdict": metrics["verdict"],
            "selection_rate": figures["selection_rate"],
            "accuracy": figures["accuracy"],
            "auc": figures["auc"],
            "bad_rate": estimate_fraction(self.labels == 0, is_counted, self.counts),
            "impact_ratio": get_estimate(figures, METRICS["impact_ratio"]),
            "groups": self._measure_groups(is_selected),
            "difference": None,
        }
        classifier = Classifier.from_fair_model(model, self.targets.effective_limits, metrics)
        if not alternative.is_fitted_to_targets:
            # Its training did not aim at the targets. The verdict still reports a held-out miss.
            classifier = replace(classifier, is_feasible=True, is_any_feasible=True)
        return _Measurement(result, predictions, classifier)

    def find_training_pair(self, existing: Alternative) -> GroupPair | None:
        """Return the groups with the existing model's lowest impact ratio on the training rows."""
        dataset = self.train.dataset
        is_selected = existing.model.selected.predict(self.train.encoded).decisions == 1
        sample = PairedSample.from_rows(len(dataset), None, dataset.weights)
        worst = sample.find_worst_pair(is_selected, self._encode_groupings(dataset))
        return worst[0] if worst else None

    def compare_models(
        self, before: _Measurement, after: _Measurement, worst_pair: GroupPair | None, z: float
    ) -> AlternativeComparison:
        """Return `after` less `before`. A claim needs its bound at `z` standard errors."""
        dataset, old, new = self.test.dataset, before.result, after.result
        sample = PairedSample.from_rows(len(dataset), dataset.entities, dataset.weights)
        auc = bad_rate = ratio = None
        if old["auc"] and new["auc"]:
            logits = (before.predictions.logits, after.predictions.logits)
            auc = sample.compare_aucs(*logits, self.labels)
        bad_rate_tolerance = 0.0
        if old["bad_rate"] and new["bad_rate"]:
            masks = (each.is_selected & (self.labels >= 0) for each in (before, after))
            bad_rate = sample.compare_subset_rates(self.labels == 0, *masks)
            bad_rate_tolerance = self.parameters.bad_rate_tolerance * old["bad_rate"]["value"]
        if worst_pair:
            groupings = [
                grouping._replace(codes=np.where(self.counts.is_reportable, grouping.codes, -1))
                for grouping in self._encode_groupings(dataset)
            ]
            decisions = (before.is_selected, after.is_selected)
            ratio = sample.compare_impact_ratios(*decisions, groupings, worst_pair)
        is_usable = after.classifier.degenerate != "constant"
        return {
            "auc": auc.to_estimate() if auc else None,
            "bad_rate": bad_rate.to_estimate() if bad_rate else None,
            "impact_ratio": ratio.to_estimate() if ratio else None,
            "lowers_disparity": bool(is_usable and ratio and ratio.compute_bounds(z)[0] > 0),
            "cost": classify_cost(
                auc, bad_rate, self.parameters.auc_tolerance, bad_rate_tolerance, z
            ),
        }

    def _encode_groupings(self, dataset: Dataset) -> list[GroupCodes]:
        groupings = build_groupings(self.targets, dataset.metadata.sensitive)
        return [GroupCodes(*encode_grouping(dataset, grouping)) for grouping in groupings]

    def _measure_groups(self, is_selected: np.ndarray) -> list[GroupImpact]:
        """Return the rate and the ratio of each group that a target compares."""
        impacts: list[GroupImpact] = []
        for compared in list_compared_groups(self.counts, self.targets, self.test.dataset.metadata):
            groups = compared.counts.groups
            rate = compared.counts.count_rate(is_selected, compared.codes, len(groups))
            ratios = estimate_group_ratios(rate, compared.reference)
            impacts += [
                {
                    "group": group,
                    "selection_rate": estimate_rate(rate, i),
                    "impact_ratio": ratios[i],
                }
                for i, group in enumerate(groups)
                if compared.has_targets and rate.row_count[i]
            ]
        return impacts
