"""The plan of the search for less discriminatory alternatives. No function here sees a test row."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evenhand.core.data.dataset import Dataset
from evenhand.core.metrics.proxies import find_raw_proxies
from evenhand.core.metrics.sampling import sample_rows
from evenhand.core.models.alternatives import Alternative, AlternativeKind, ScoreCheck
from evenhand.core.models.classifier import FairModel
from evenhand.core.parameters.decision import DecisionParameters
from evenhand.core.parameters.targets import Targets
from evenhand.core.preprocessing.encoder import Encoder
from evenhand.core.utils.text import make_name_key

# The fractions of the distance from the existing model's impact ratio to 1 that are aimed at.
GOAL_FRACTIONS = (0.125, 0.25, 0.5)
MAX_PROXY_ROWS = 20_000
# A score with under this fraction of the error of a model of the columns may be in-sample.
SUSPECT_ERROR_FRACTION = 0.6
CHECKED_MEASURES = {"binary": "auc", "multiclass": "accuracy", "regression": "r2"}


@dataclass(frozen=True)
class AlternativeFit:
    """The settings of one fit, which gives one or several alternatives.

    With `goal_ratios`, they are the candidates nearest to those impact ratios.
    """

    name: str
    kind: AlternativeKind
    targets: Targets
    decision: DecisionParameters
    is_fitted_to_targets: bool = False
    goal_ratios: tuple[float, ...] = ()
    dropped_column: str | None = None

    def select_encoder(self, encoder: Encoder) -> Encoder:
        """Return `encoder` without `dropped_column`."""
        columns = [column for column in encoder.columns if column.name != self.dropped_column]
        return Encoder(columns=columns, parameters=encoder.parameters)

    def list_alternatives(self, model: FairModel) -> list[Alternative]:
        """Return the alternatives in `model`, which was fitted with these settings."""
        frontier = model.frontier
        if self.is_fitted_to_targets:
            # Candidate 0 is an alternative of another fit.
            is_new = not frontier["chosen"].iloc[0]
            return [Alternative(self.name, self.kind, model, is_fitted_to_targets=True)] * is_new
        if not self.goal_ratios:
            model = select_candidate(model, 0)
            return [Alternative(self.name, self.kind, model, dropped_column=self.dropped_column)]
        ratios = frontier["impact_ratio"].mask(frontier["collapsed"]).dropna()
        if ratios.empty:
            return []
        goals = {int((ratios - goal).abs().idxmin()): goal for goal in reversed(self.goal_ratios)}
        return [
            Alternative(
                f"{self.name}-{number}",
                self.kind,
                select_candidate(model, index),
                goal_ratio=goals[index],
            )
            for number, index in enumerate(sorted(goals.keys() - {0}), 1)
        ]


def select_candidate(model: FairModel, index: int) -> FairModel:
    """Return `model` with candidate `index` selected, and with no claim about any target."""
    frontier = model.frontier.assign(chosen=model.frontier.index == index, qualifies=False)
    return replace(model, frontier=frontier, is_certified=None)


def plan_unconstrained_fit(targets: Targets, decision: DecisionParameters) -> AlternativeFit:
    """Return the fit of a model of the columns without any limit."""
    no_limits = _keep_groupings(targets, max_parity_gap=1.0)
    return AlternativeFit("unconstrained", "retrained", no_limits, decision.replace(candidate=None))


def plan_fits(
    targets: Targets, decision: DecisionParameters, existing_ratio: float, proxies: list[str]
) -> list[AlternativeFit]:
    """Return every fit of the search, in the order of the report."""
    unconstrained = plan_unconstrained_fit(targets, decision)
    decision, fits = unconstrained.decision, []
    goals = tuple(existing_ratio + (1 - existing_ratio) * f for f in GOAL_FRACTIONS)
    kinds: tuple[AlternativeKind, ...] = ("corrected", "retrained")
    for kind in kinds:
        fits.append(AlternativeFit(kind, kind, targets, decision, is_fitted_to_targets=True))
        if existing_ratio < 1:
            strictest = _keep_groupings(targets, min_impact_ratio=goals[-1], margin=0)
            fits.append(AlternativeFit(kind, kind, strictest, decision, goal_ratios=goals))
    fits.append(unconstrained)
    for rank, column in enumerate(proxies, 1):
        key = make_name_key(column)
        monotone = {name: d for name, d in decision.monotone.items() if make_name_key(name) != key}
        fits.append(
            AlternativeFit(
                f"without-proxy-{rank}",
                "without_proxy",
                unconstrained.targets,
                decision.replace(monotone=monotone),
                dropped_column=column,
            )
        )
    return fits


def find_strongest_proxies(dataset: Dataset, count: int, seed: int) -> list[str]:
    """Return up to `count` columns that predict the group better than chance, strongest first."""
    if not count or len(dataset.features.columns) < 2:
        return []
    sample = dataset.take(sample_rows(dataset.constrained_groups >= 0, MAX_PROXY_ROWS, seed))
    table = sample.features.to_frame()
    proxies = find_raw_proxies(table, sample.constrained_groups, seed, sample.entities)
    return [proxy["column"] for proxy in proxies if proxy["auc"]["low"] > 0.5][:count]


def check_scores(correction: FairModel, unconstrained: FairModel) -> ScoreCheck | None:
    """Compare the existing score with a model of the columns; None if a figure is undefined."""
    measure = CHECKED_MEASURES[correction.task.name]
    score, columns = (float(m.frontier[measure].iloc[0]) for m in (correction, unconstrained))
    if np.isnan(score + columns):
        return None
    return {
        "measure": measure,
        "score": score,
        "columns": columns,
        "suspected_in_sample": 1 - score < SUSPECT_ERROR_FRACTION * (1 - columns),
    }


def _keep_groupings(targets: Targets, **values: Any) -> Targets:
    """Return new targets of `values`, over the same groups as `targets`."""
    return Targets(grouping=targets.grouping, reference_groups=targets.reference_groups, **values)
