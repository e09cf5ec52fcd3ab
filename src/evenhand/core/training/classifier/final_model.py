"""The last stage: select a candidate, certify it, and assemble the fitted model."""

from dataclasses import replace

import numpy as np
import pandas as pd

from evenhand.core.constraints import build_constraints
from evenhand.core.exceptions import InputError
from evenhand.core.metrics.fairness import TASK_METRICS
from evenhand.core.models.additive import AdditiveModel
from evenhand.core.models.classifier import Blend, FairModel
from evenhand.core.models.explainer import make_synthetic_background
from evenhand.core.models.mlp import concatenate_members
from evenhand.core.nn.threads import limit_to_one_thread
from evenhand.core.parameters.decision import DecisionParameters
from evenhand.core.parameters.targets import Targets
from evenhand.core.training.classifier import certification
from evenhand.core.training.classifier.path import Candidate
from evenhand.core.training.classifier.rate_constraints import build_rate_constraints
from evenhand.core.training.classifier.selection import describe_candidates, select_candidate
from evenhand.core.training.classifier.step_one import StepOneResult
from evenhand.core.training.classifier.step_two import StepTwoResult
from evenhand.core.training.classifier.tied_scores import correct_tied_rates


def select_model(
    step_one: StepOneResult,
    step_two: StepTwoResult,
    targets: Targets,
    decision: DecisionParameters,
    seed: int,
) -> FairModel:
    """Measure the candidates out of fold, select one, and certify it if `confidence` is set."""
    rows, path = step_one.rows, step_two.path
    with limit_to_one_thread():
        candidates = [path.evaluate(0)] if step_two.student is None else path.search()
        index, reason = select_candidate(path, candidates)
        task = path.supervision.task
        all_limits = {metric.parameter_name: 1.0 for metric in TASK_METRICS[task.name].values()}
        reported = build_constraints(
            targets.replace(**all_limits), rows.dataset.metadata.sensitive, task.name
        )
        reported = [c for c in reported if not c.metric.uses_scores or targets.max_score_gap]
        frontier = describe_candidates(
            path, candidates, build_rate_constraints(reported, rows.dataset, task)
        )
    if decision.candidate is not None:
        if decision.candidate >= len(candidates):
            raise InputError(
                f"decision.candidate must be below {len(candidates)}, the number of candidates on "
                f"the frontier, but is {decision.candidate}."
            )
        index, reason = decision.candidate, f"Candidate {decision.candidate} was asked for."
    model = _assemble_model(step_one, step_two, candidates, seed)
    is_certified = None
    if step_one.calibration is not None and targets.confidence:
        first = index
        if decision.candidate is None and not path.explanation_constraints:
            fairest = np.argmin([c.violation if c.qualifies else np.inf for c in candidates])
            first = max(int(fairest), index)
        is_certified = False
        for tested in range(first, index - 1, -1):
            if not certification.passes_certification(
                model.build_candidate(tested),
                step_one.constraints,
                targets.confidence,
                rows,
                step_one.calibration,
                seed,
            ):
                break
            is_certified, certified_index = True, tested
        if is_certified and certified_index != index:
            index = certified_index
            reason = (
                f"The least strict candidate that {len(step_one.calibration):,} calibration rows "
                "certify."
            )
    frontier["chosen"] = frontier.index == index
    model = replace(
        model,
        # Rounded as it is stored, so that a model is the same before and after saving.
        frontier=frontier.round(10),
        selection_reason=reason,
        terms=step_two.terms if index else ["L_y"],
        is_certified=is_certified,
    )
    return correct_tied_rates(model, rows, seed)


def _assemble_model(
    step_one: StepOneResult, step_two: StepTwoResult, candidates: list[Candidate], seed: int
) -> FairModel:
    """Return the model of all `candidates`, without step I's group outputs."""
    rows, estimates, supervision = step_one.rows, step_one.estimates, step_one.supervision
    teacher, networks = estimates.network, [estimates.copy_label_outputs((1, 1))]
    # An existing model's logit replaces the first output and the first additive term.
    is_own = not supervision.is_correction
    networks += [] if step_two.student is None else [step_two.student]
    terms = np.stack([estimates.coefficients.mean(0), step_two.correction])
    blends = []
    for candidate in candidates:
        weights = candidate.component_weights
        is_member = np.arange(len(networks)) == (candidate.strength > 0)
        blends.append(
            Blend(
                member_weights=is_member.repeat(teacher.member_count) / teacher.member_count,
                output_weights=np.array([is_own * (weights[0] + weights[1]), weights[2]]),
                additive_weights=np.array([is_own * weights[:3].sum(), weights[3]]),
                intercept=candidate.intercept,
                logit_threshold=candidate.mean_threshold,
            )
        )
    return FairModel(
        concatenate_members(networks),
        [AdditiveModel(estimates.basis, term) for term in terms] if terms.any() else [],
        blends,
        pd.DataFrame(),
        "",
        make_synthetic_background(rows.take_one_row_per_person().encoded, seed),
        supervision.policy,
        task=supervision.task,
        is_correction=supervision.is_correction,
    )
