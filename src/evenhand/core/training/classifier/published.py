"""The `published` recipe as a classifier: the three stages that `core.stages.classifier` calls."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from evenhand.core.constraints import (
    Constraint,
    build_constraints,
    build_groupings,
    encode_grouping,
)
from evenhand.core.data.dataset import Dataset
from evenhand.core.metrics.auc import compute_weighted_auc
from evenhand.core.metrics.fairness import RATE_METRICS, TASK_METRICS, measure_gaps
from evenhand.core.models.classifier import Blend, FairModel
from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.models.explainer import make_synthetic_background
from evenhand.core.models.members import TERM_NAMES
from evenhand.core.models.mlp import EnsembleMlp
from evenhand.core.models.policy import DecisionPolicy
from evenhand.core.parameters.decision import DecisionParameters
from evenhand.core.parameters.disentanglement import DisentanglementParameters
from evenhand.core.parameters.targets import Targets
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.preprocessing.encoder import Encoder
from evenhand.core.training.classifier.supervision import COLLAPSE_FRACTION
from evenhand.core.training.disentanglement.published import (
    PublishedTraining,
    check_published_recipe,
)

SELECTION_REASON = (
    "The published recipe trains one model, Eq. 11 of Gurovich et al., and does not enforce the "
    "targets. Candidate 0 is the same network on L_y alone, for comparison. Nothing was selected, "
    "so both are measured on their own training rows."
)


@dataclass(frozen=True)
class PublishedStepOne:
    """The training rows, the `constraints` that will judge the model, and step I's result."""

    rows: EncodedDataset
    constraints: list[Constraint]
    training: PublishedTraining

    @classmethod
    def train(
        cls,
        encoder: Encoder,
        rows: EncodedDataset,
        targets: Targets,
        decision: DecisionParameters,
        parameters: DisentanglementParameters,
        seed: int,
        device: str,
    ) -> Self:
        """Raise InputError for a setting that Eq. 11 lacks, or else train F_a and M_a."""
        is_set = {
            "targets.confidence": targets.confidence is not None,
            "targets.margin": targets.margin != Targets().margin,
            "decision.monotone": bool(decision.monotone),
            "decision.candidate": decision.candidate is not None,
        }
        check_published_recipe(rows.dataset, parameters, is_set)
        constraints = build_constraints(targets, rows.dataset.metadata.sensitive)
        training = PublishedTraining.from_step_one(encoder, rows.dataset, parameters, seed, device)
        return cls(rows, constraints, training)

    def train_step_two(
        self, parameters: DisentanglementParameters, seed: int, device: str
    ) -> "PublishedStepTwo":
        network = self.training.train_step_two(parameters, seed, device, add_baseline=True)
        names = ("lambda_rec", "lambda_1", "lambda_2", "lambda_3")
        terms = [TERM_NAMES[name] for name in names if getattr(parameters, name)]
        return PublishedStepTwo(self, network, terms)


@dataclass(frozen=True)
class PublishedStepTwo:
    """A `network` of two independent members: one on L_y alone, then that of Eq. 11."""

    step_one: PublishedStepOne
    network: EnsembleModel
    terms: list[str]

    def assemble_model(
        self, targets: Targets, decision: DecisionParameters, seed: int
    ) -> FairModel:
        """Return the model whose chosen candidate is the member of Eq. 11."""
        rows, network = self.step_one.rows, self.network
        policy, blends, records = DecisionPolicy.from_parameters(decision), [], []
        for index, logits in enumerate(network.predict_outputs(rows.encoded, np.float64)[..., 0]):
            threshold = policy.find_logit_threshold(logits, None)
            blends.append(Blend(np.eye(2)[index], logit_threshold=threshold))
            figures = _describe_scores(logits, logits > threshold, rows.dataset, targets, policy)
            # A limit that decisions do not determine is left to the verdict.
            qualifies = not figures["collapsed"] and not any(
                constraint.compute_slack(figures[constraint.metric.key]) < 0
                for constraint in self.step_one.constraints
            )
            records.append(
                {"strength": float(index), **figures, "qualifies": qualifies, "chosen": index == 1}
            )
        return FairModel(
            EnsembleMlp(network.encoder, network.config, network.weights),
            [],
            blends,
            pd.DataFrame(records).round(10),
            SELECTION_REASON,
            make_synthetic_background(rows.take_one_row_per_person().encoded, seed),
            policy,
            self.terms,
        )


def _describe_scores(
    logits: np.ndarray,
    decisions: np.ndarray,
    dataset: Dataset,
    targets: Targets,
    policy: DecisionPolicy,
) -> dict[str, float]:
    """Return the figures of a row of the frontier, with each gap the worst over the groupings."""
    labels, gaps = np.asarray(dataset.labels), []
    for grouping in build_groupings(targets, dataset.metadata.sensitive):
        codes, count, reference = encode_grouping(dataset, grouping)
        if reference is None:
            gaps.append(measure_gaps(decisions, labels, codes, count))
            continue
        for other in np.delete(np.arange(count), reference):
            pair_codes = np.select([codes == reference, codes == other], [0, 1], -1)
            gaps.append(measure_gaps(decisions, labels, pair_codes, 2))
    rate, expected_rate = decisions.mean(), policy.selection_rate or labels.mean()
    return {
        "accuracy": np.mean(decisions == labels),
        "auc": compute_weighted_auc(logits, labels, None),
        "expected_cost": policy.compute_row_costs(decisions, labels).mean(),
        "selection_rate": rate,
        **dict.fromkeys(TASK_METRICS["binary"], np.nan),
        **{
            key: metric.sign * np.fmax.reduce([np.nan, *(metric.sign * gap[key] for gap in gaps)])
            for key, metric in RATE_METRICS.items()
        },
        "collapsed": min(rate, 1 - rate)
        < COLLAPSE_FRACTION * min(expected_rate, 1 - expected_rate),
    }
