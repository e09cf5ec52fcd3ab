"""The fitted classifier: `FairModel` has every candidate, `Classifier` only the selected one."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from evenhand.core.constraints import format_degenerate_cause
from evenhand.core.metrics.fairness import METRICS
from evenhand.core.models.additive import AdditiveModel
from evenhand.core.models.decision import DecisionRule
from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.models.explainer import Explainer
from evenhand.core.models.members import TERM_NAMES
from evenhand.core.models.mlp import EnsembleMlp, combine_outputs
from evenhand.core.models.policy import DecisionPolicy
from evenhand.core.models.reason_basis import ReasonBasis, nest_reason_basis
from evenhand.core.preprocessing.encoder import EncodedFeatures
from evenhand.core.tasks import BinaryTask, Task, parse_task
from evenhand.core.utils.bundle import Bundle
from evenhand.core.utils.text import format_value_list

RATE_ABSOLUTE_TOLERANCE = 0.02
RATE_RELATIVE_TOLERANCE = 0.1  # as a fraction of the rate of the rarer decision


@dataclass(frozen=True)
class Blend:
    """One candidate, as a linear combination of a `FairModel`'s components, and its threshold."""

    member_weights: np.ndarray  # (members,)
    output_weights: np.ndarray = field(default_factory=lambda: np.ones(1))  # (outputs,)
    additive_weights: np.ndarray = field(default_factory=lambda: np.zeros(0))  # (additive terms,)
    intercept: float = 0.0
    logit_threshold: float = 0.0

    def to_json(self) -> dict[str, Any]:
        return {
            "members": self.member_weights.tolist(),
            "outputs": self.output_weights.tolist(),
            "additive": self.additive_weights.tolist(),
            "intercept": self.intercept,
            "threshold": self.logit_threshold,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any] | list[float]) -> Self:
        if isinstance(stored, list):  # Formats 1 and 2 blend only members.
            return cls(np.array(stored))
        members, outputs, additive = (
            np.array(stored[k]) for k in ("members", "outputs", "additive")
        )
        return cls(members, outputs, additive, stored["intercept"], stored["threshold"])


@dataclass(frozen=True)
class FairModel:
    """Every candidate model, of which the first is unconstrained, and the one selected.

    `blends` and `frontier` have an entry per candidate. `terms` are the loss terms that trained
    the selected one. `is_certified` is None unless a confidence level was asked for.
    """

    network: EnsembleMlp
    additive_terms: list[AdditiveModel]  # with one basis
    blends: list[Blend]
    frontier: pd.DataFrame
    selection_reason: str
    background: EncodedFeatures
    policy: DecisionPolicy
    terms: list[str] = field(default_factory=list)
    is_certified: bool | None = None
    task: Task = field(default_factory=BinaryTask)
    # Whether the candidates add to an existing model's logit. The first is then that model, the
    # first half of the outputs and the first additive term approximate it, and the rest correct it.
    is_correction: bool = False
    reason_basis: ReasonBasis | None = None

    @cached_property
    def selected(self) -> EnsembleModel:
        return self.build_candidate(int(self.frontier["chosen"].argmax()))

    @cached_property
    def baseline(self) -> EnsembleModel:
        return self.build_candidate(0)

    @property
    def explainer(self) -> Explainer:
        return Explainer(self.selected, self.background)

    @property
    def has_feasible_candidate(self) -> bool:
        return bool(self.frontier["qualifies"].any())

    def build_candidate(self, index: int) -> EnsembleModel:
        """Return the candidate at `index` as one model."""
        blend = self.blends[index]
        model = self._build_blend(blend)
        if not self.is_correction:
            return model
        with_approximation = replace(
            blend,
            output_weights=np.r_[1, blend.output_weights[1:]],
            additive_weights=np.r_[1, blend.additive_weights[1:]],
        )
        return replace(model, surrogate=self._build_blend(with_approximation))

    def predict_candidate_logits(self, encoded: EncodedFeatures) -> np.ndarray:
        """Return every candidate's logits, (candidates, rows, *task.output_shape), in float32."""
        shape = (len(encoded), *self.task.output_shape)
        outputs = self.network.predict_outputs(encoded)
        outputs = outputs.reshape(len(outputs), len(encoded), -1, self.task.output_count)
        terms = [term.compute_contributions(encoded).sum(1) for term in self.additive_terms]
        components = np.stack(
            [*outputs.transpose(0, 2, 1, 3).reshape(-1, *shape), *terms, np.ones(shape)]
        )
        weights = [
            np.r_[
                np.outer(blend.member_weights, blend.output_weights).ravel(),
                blend.additive_weights[: len(terms)],
                blend.intercept,
            ]
            for blend in self.blends
        ]
        logits = np.tensordot(weights, components, 1)
        if self.is_correction:
            logits += self.task.encode_scores(encoded.get_scores())
        return logits

    def predict_candidate_decisions(self, encoded: EncodedFeatures) -> np.ndarray:
        """Return every candidate's `Task.decide`, (candidates, rows)."""
        pairs = zip(self.blends, self.predict_candidate_logits(encoded), strict=True)
        return np.array([self.task.decide(logits, b.logit_threshold) for b, logits in pairs])

    def _build_blend(self, blend: Blend) -> EnsembleModel:
        matrix = np.kron(blend.output_weights[:, None], np.eye(self.task.output_count))
        network, additive = combine_outputs(self.network, matrix, blend.intercept), None
        if self.additive_terms:
            all_coefficients = [term.coefficients for term in self.additive_terms]
            coefficients = np.tensordot(blend.additive_weights, all_coefficients, 1)
            basis = self.additive_terms[0].basis
            additive = AdditiveModel(basis, coefficients) if coefficients.any() else None
        rule = DecisionRule(blend.logit_threshold, self.task)
        model = EnsembleModel(
            network.encoder, network.config, network.weights, blend.member_weights, rule, additive
        )
        return model.with_member_weights(blend.member_weights)

    def to_bundle(self) -> Bundle:
        children = {f"additive_{i}": term.to_bundle() for i, term in enumerate(self.additive_terms)}
        return Bundle.nest(
            {
                "stack": self.network.to_bundle(),
                "background": self.background.to_bundle(),
                "policy": self.policy.to_bundle(),
                **children,
                **nest_reason_basis(self.reason_basis),
            },
            additive_terms=list(children),
            blends=[blend.to_json() for blend in self.blends],
            frontier=serialise_frontier(self.frontier),
            rule=self.selection_reason,
            terms=self.terms,
            certified=self.is_certified,
            task=self.task.to_json(),
            correction=self.is_correction,
        )

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Self:
        meta, network = bundle.meta, EnsembleMlp.from_bundle(bundle.get_child("stack"))
        blends, frontier = [*map(Blend.from_json, meta["blends"])], parse_frontier(meta["frontier"])
        terms = meta.get("terms")
        if terms is None:  # Formats 1 and 2 store each member's loss weights instead.
            indices = np.flatnonzero(blends[frontier["chosen"].argmax()].member_weights)
            members = [meta["members"][index] for index in indices]
            terms = [term for key, term in TERM_NAMES.items() if any(m[key] for m in members)]
        return cls(
            network,
            [
                AdditiveModel.from_bundle(bundle.get_child(name), network.encoder)
                for name in meta.get("additive_terms", [])
            ],
            blends,
            frontier,
            meta["rule"],
            EncodedFeatures.from_bundle(bundle.get_child("background")),
            _read_policy(bundle),
            terms,
            meta.get("certified"),
            parse_task(meta.get("task", {"name": "binary"})),
            meta.get("correction", False),
            reason_basis=ReasonBasis.from_parent(bundle),
        )


@dataclass(frozen=True)
class Classifier:
    """The selected candidate and its held-out results; `verdict` is None without test rows.

    `is_feasible` is whether it met the limits out of fold, by point estimate, and
    `is_any_feasible` whether any candidate did.
    `is_certified` is None unless a confidence level was asked for.
    """

    explainer: Explainer
    frontier: pd.DataFrame
    verdict: str | None
    targets: list[dict[str, Any]]
    degenerate: str | None = None  # a key of DEGENERATE_CAUSES
    policy: DecisionPolicy = field(default_factory=DecisionPolicy)
    is_feasible: bool = True
    is_any_feasible: bool = True
    is_certified: bool | None = None
    reason_basis: ReasonBasis | None = None

    @classmethod
    def from_fair_model(
        cls, model: FairModel, limits: Mapping[str, float], metrics: Mapping[str, Any] | None
    ) -> Self:
        """Return the selected candidate of `model` with the verdict in `metrics`, if any."""
        metrics = metrics or {"verdict": None, "targets": []}
        return cls(
            model.explainer,
            model.frontier,
            metrics["verdict"],
            # A reason may name a group of only a few people.
            [{k: v for k, v in t.items() if k != "reason"} for t in metrics["targets"]],
            metrics.get("degenerate"),
            model.policy,
            *_compute_feasibility(model.frontier, limits),
            model.is_certified,
            reason_basis=model.reason_basis,
        )

    @cached_property
    def caveat(self) -> str | None:
        """The warning that must accompany this model's decisions, if any."""
        has_groupings = len({tuple(t.get("columns", ())) for t in self.targets}) > 1
        messages = [
            _format_miss(t, has_groupings) for t in self.targets if t["verdict"] == "missed"
        ]
        if self.degenerate:
            cause = format_degenerate_cause(self.degenerate, self.explainer.model.task.name)
            messages.append(f"On held-out rows this model was of no use: {cause}.")
        if not self.is_any_feasible:
            messages.append("No candidate met every target in training, and neither does this one.")
        elif not self.is_feasible:
            messages.append("The selected candidate did not meet every target in training.")
        if deviation := format_rate_deviation(self.policy, self.frontier):
            messages.append(deviation)
        if self.is_certified is False:
            messages.append(
                "This model is not certified: held-out rows did not show, at the requested "
                "confidence, that its targets hold on the population."
            )
        return " ".join(messages) or None

    def to_bundle(self) -> Bundle:
        return Bundle.nest(
            {"explainer": self.explainer.to_bundle(), "policy": self.policy.to_bundle()}
            | nest_reason_basis(self.reason_basis),
            frontier=serialise_frontier(self.frontier),
            verdict=self.verdict,
            targets=self.targets,
            degenerate=self.degenerate,
            feasible=self.is_any_feasible,
            selected_feasible=self.is_feasible,
            certified=self.is_certified,
        )

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Self:
        frontier, targets = parse_frontier(bundle.meta["frontier"]), bundle.meta["targets"]
        if "feasible" in bundle.meta:
            is_feasible, is_any_feasible = bundle.meta["selected_feasible"], bundle.meta["feasible"]
        else:  # Formats 1 and 2 store the limits only with a verdict.
            limits = {target["measure"]: target["limit"] for target in targets}
            is_feasible, is_any_feasible = _compute_feasibility(frontier, limits)
        return cls(
            Explainer.from_bundle(bundle.get_child("explainer")),
            frontier,
            bundle.meta["verdict"],
            targets,
            bundle.meta.get("degenerate"),
            _read_policy(bundle),
            is_feasible,
            is_any_feasible,
            bundle.meta.get("certified"),
            reason_basis=ReasonBasis.from_parent(bundle),
        )


def format_rate_deviation(policy: DecisionPolicy, frontier: pd.DataFrame) -> str | None:
    """Return a sentence if the selected candidate's rate is far from `policy.selection_rate`."""
    if (expected := policy.selection_rate) is None:
        return None
    attained = frontier["selection_rate"].iloc[frontier["chosen"].argmax()]
    tolerance = max(RATE_ABSOLUTE_TOLERANCE, RATE_RELATIVE_TOLERANCE * min(expected, 1 - expected))
    if round(abs(attained - expected) - tolerance, 12) <= 0:
        return None
    return (
        f"The selection rate in training was {attained:.3f}, not {expected:.3f}, because rows with "
        "tied scores get the same decision. Add features that distinguish those rows."
    )


def serialise_frontier(frontier: pd.DataFrame) -> list[dict[str, object]]:
    """Return `frontier` as strict JSON records, with null for NaN."""
    return json.loads(frontier.to_json(orient="records", double_precision=15))


def parse_frontier(records: list[dict[str, object]]) -> pd.DataFrame:
    """Return the frontier that `serialise_frontier` wrote."""
    return pd.DataFrame([{k: np.nan if v is None else v for k, v in r.items()} for r in records])


def _format_miss(target: Mapping[str, Any], show_columns: bool) -> str:
    metric = METRICS[target["measure"]]
    grouping = f" by {format_value_list(target['columns'])}" if show_columns else ""
    return (
        f"On held-out rows this model missed its target: the {metric.name}{grouping} was "
        f"{metric.format_value(target['estimate']['value'])}, against "
        f"{metric.format_limit(target['limit'])}."
    )


def _compute_feasibility(frontier: pd.DataFrame, limits: Mapping[str, float]) -> tuple[bool, bool]:
    """Return whether the selected candidate is feasible, and whether any is.

    A feasible candidate qualifies, or is within all `limits` without the margin.
    """
    is_within = ~frontier["collapsed"] & bool(limits)
    for key, limit in limits.items():
        if limit != METRICS[key].inactive_limit:
            is_within &= METRICS[key].sign * (limit - frontier[key]) >= 0
    is_feasible = is_within | frontier["qualifies"]
    return bool(is_feasible[frontier["chosen"]].any()), bool(is_feasible.any())


def _read_policy(bundle: Bundle) -> DecisionPolicy:
    """Return the stored policy. Formats 1 and 2 have none, and maximise accuracy."""
    if "policy" not in bundle.meta:
        return DecisionPolicy()
    return DecisionPolicy.from_bundle(bundle.get_child("policy"))
