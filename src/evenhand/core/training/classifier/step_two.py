"""Step II as a stage: solve for the multipliers, distil, and correct."""

from dataclasses import dataclass, replace

import numpy as np

from evenhand.core.models.mlp import EnsembleMlp
from evenhand.core.nn.network import EnsembleNetwork
from evenhand.core.nn.optimisation import resolve_device, spawn_seeds
from evenhand.core.nn.shapley import sample_shapley_values
from evenhand.core.nn.threads import limit_to_one_thread
from evenhand.core.parameters.disentanglement import DisentanglementParameters
from evenhand.core.training.classifier.correction import fit_correction
from evenhand.core.training.classifier.distillation import distil_scores
from evenhand.core.training.classifier.explanation_constraints import build_explanation_constraints
from evenhand.core.training.classifier.path import CandidatePath
from evenhand.core.training.classifier.rate_constraints import build_rate_constraints
from evenhand.core.training.classifier.refit import refit_last_layer
from evenhand.core.training.classifier.solver import Solver
from evenhand.core.training.classifier.step_one import StepOneResult

# Rows × columns that the correction trains on, the fewest rows, and the paths of each member.
MAX_CORRECTION_VALUES, MIN_CORRECTION_ROWS, SHAPLEY_PATH_COUNT = 450_000, 2000, 4


@dataclass(frozen=True)
class StepTwoResult:
    """The `student`, its additive `correction`, and the `path` of their blends."""

    student: EnsembleMlp | None  # None if there is nothing to correct
    correction: np.ndarray
    path: CandidatePath
    terms: list[str]


def run_step_two(
    step_one: StepOneResult, parameters: DisentanglementParameters, seed: int, device: str = "cpu"
) -> StepTwoResult:
    """Solve for the multipliers, and train the student and its additive correction."""
    rows, estimates, constraints = step_one.rows, step_one.estimates, step_one.constraints
    supervision, (*_, student_seed, sample_seed) = step_one.supervision, spawn_seeds(seed, 5)
    folds, task, label_logits = estimates.folds, estimates.task, estimates.label_logits
    scores = task.reorder_memory(np.zeros((4, 3, *label_logits.shape[1:]), np.float32))
    scores[:3] = folds.split_scores(label_logits)
    rate_constraints = [
        constraint
        for constraint in build_rate_constraints(constraints, rows.dataset, task, scores[0, 0])
        if constraint.pair_mask.any()
    ]
    path = CandidatePath(
        scores, folds.score_weights, supervision, step_one.margin, rate_constraints
    )
    correction = np.zeros(estimates.coefficients.shape[1:])
    has_explanations = any(constraint.metric.uses_explanations for constraint in constraints)
    if not has_explanations and path.evaluate(0).violation <= 0:
        return StepTwoResult(None, correction, path, [])

    with limit_to_one_thread():
        solver = Solver(rate_constraints, estimates, supervision, path.margin)
        solver.solve_from_zero(label_logits)
        student, outputs = distil_scores(
            estimates, solver, rows, parameters, student_seed, resolve_device(device)
        )
        if solver.active_count > 1:
            student, outputs = refit_last_layer(student, outputs, solver)
    scores[1:3] = [folds.split_scores(outputs[:, :, output]) for output in range(2)]
    weights = {"L_rec": parameters.lambda_rec, "L_adv": parameters.lambda_1}
    weights |= {"L_local": parameters.lambda_2, "L_y": parameters.lambda_3}
    weights |= {"L_Equal": parameters.lambda_equal * has_explanations}
    terms = [term for term, weight in weights.items() if weight]
    if not has_explanations and not estimates.directions.any():
        return StepTwoResult(student, correction, path, terms)

    size = max(MAX_CORRECTION_VALUES // len(estimates.directions), MIN_CORRECTION_ROWS)
    sample = np.random.default_rng(sample_seed).permutation(len(rows))[:size]
    sampled = rows.take(sample)

    def compute_centred_terms(coefficients: np.ndarray) -> np.ndarray:
        contributions = estimates.basis.compute_contributions(sampled.encoded, coefficients)
        return (contributions - contributions.mean(0)).astype(np.float32)

    attributions = None
    if has_explanations:
        network = EnsembleNetwork.from_model(student)
        attributions = sample_shapley_values(network, sampled.encoded, seed, SHAPLEY_PATH_COUNT)
        # (2, rows, columns, ...)
        attributions = np.moveaxis(attributions.reshape(2, -1, *attributions.shape[1:]), 1, -1)
        attributions = attributions.reshape(*attributions.shape[:3], *task.output_shape)
        if supervision.is_correction:
            attributions[1] += attributions[0]
        attributions += compute_centred_terms(estimates.coefficients.mean(0))
    explanation_constraints = build_explanation_constraints(constraints, sampled.dataset)
    with limit_to_one_thread():
        correction = fit_correction(
            estimates,
            solver,
            rows,
            outputs[:, :, 1],
            sample,
            None if attributions is None else attributions[1],
            explanation_constraints,
            parameters,
        )
    scores[3] = estimates.basis.compute_contributions(folds.held_out, correction).sum(1)
    if attributions is not None:
        # The student's first output stands in for step I, which it copies.
        components = np.stack([attributions[0], *attributions, compute_centred_terms(correction)])
        if task.output_shape:
            components -= components.mean(-1, keepdims=True)
        path = replace(
            path,
            attributions=components,
            sample=sample,
            explanation_constraints=explanation_constraints,
        )
    return StepTwoResult(student, correction, path, terms)
