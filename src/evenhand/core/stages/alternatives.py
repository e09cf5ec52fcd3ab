"""Search for less discriminatory alternatives to an existing model: fit, evaluate and pack them."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from evenhand.core.stages.classifier import fit_classifier

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from evenhand.core.evaluation.alternative_results import AlternativesMetrics
    from evenhand.core.models.alternatives import AlternativeSearch, ScoreCheck
    from evenhand.core.models.classifier import Classifier, FairModel
    from evenhand.core.parameters.alternatives import AlternativesParameters
    from evenhand.core.parameters.decision import DecisionParameters
    from evenhand.core.parameters.disentanglement import DisentanglementParameters
    from evenhand.core.parameters.evaluation import EvaluationParameters
    from evenhand.core.parameters.targets import Targets
    from evenhand.core.persistence.saved_model import SavedModel
    from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
    from evenhand.core.preprocessing.encoder import Encoder
    from evenhand.core.training.alternatives import AlternativeFit

# The policy's selection rate counts as attained if tied scores move it by less than this.
RATE_TOLERANCE = 0.005


def fit_alternative(
    fit: AlternativeFit,
    encoder: Encoder,
    train: EncodedDataset,
    validation: EncodedDataset,
    parameters: DisentanglementParameters,
    seed: int,
    device: str,
) -> FairModel:
    """Run one fit of the search. The result depends only on the arguments, which can be pickled."""
    from evenhand.core.models.alternatives import select_inputs

    encoder = fit.select_encoder(encoder)
    train, validation = (
        select_inputs(rows, encoder, has_scores=fit.kind == "corrected")
        for rows in (train, validation)
    )
    settings = (fit.targets, fit.decision, parameters, seed, device)
    return fit_classifier(encoder, train, validation, *settings)


def check_existing_scores(
    model: FairModel,
    train: EncodedDataset,
    validation: EncodedDataset,
    targets: Targets,
    decision: DecisionParameters,
    parameters: DisentanglementParameters,
    seed: int,
    device: str,
) -> ScoreCheck | None:
    """Compare the scores that `model` corrects with an unconstrained model of the columns."""
    from evenhand.core.training import alternatives as planning

    fit = planning.plan_unconstrained_fit(targets, decision)
    rows = (model.network.encoder, train, validation)
    return planning.check_scores(model, fit_alternative(fit, *rows, parameters, seed, device))


def fit_alternatives(
    model: FairModel,
    train: EncodedDataset,
    validation: EncodedDataset,
    targets: Targets,
    decision: DecisionParameters,
    search: AlternativesParameters,
    parameters: DisentanglementParameters,
    seed: int,
    device: str,
    scheduler: str | None = None,
) -> AlternativeSearch:
    """Fit alternatives at the selection rate of the model that `model` corrects, if any."""
    import numpy as np

    from evenhand.core.models.alternatives import Alternative, AlternativeSearch
    from evenhand.core.nn.optimisation import resolve_device
    from evenhand.core.nn.threads import map_torch_threads
    from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
    from evenhand.core.training import alternatives as planning
    from evenhand.core.utils.cluster import map_jobs, use_cluster

    if not model.is_correction:
        return AlternativeSearch()
    rows, training = EncodedDataset.concat([train, validation]), (parameters, seed, device)
    decisions = model.baseline.predict(rows.encoded).decisions
    rate = float(np.average(decisions, weights=rows.dataset.weights))
    if reason := _find_skipped_reason(model, search, rate):
        score_check = check_existing_scores(model, train, validation, targets, decision, *training)
        return AlternativeSearch(score_check, skipped_reason=reason)
    policy_rate = model.policy.selection_rate
    is_model_comparable = False
    if policy_rate and abs(policy_rate - rate) < RATE_TOLERANCE:
        rate, is_model_comparable = policy_rate, decision.candidate is None
    fits = planning.plan_fits(
        targets,
        decision.replace(threshold=None, costs=None, selection_rate=rate),
        float(model.frontier["impact_ratio"].iloc[0]),
        planning.find_strongest_proxies(rows.dataset, search.proxies, seed),
    )
    run_fit = partial(
        fit_alternative,
        encoder=model.network.encoder,
        train=train,
        validation=validation,
        parameters=parameters,
        seed=seed,
        device=device,
    )
    # The first fit is the correction to the targets, which at this rate is `model` itself.
    models, pending_fits = [model] * is_model_comparable, fits[is_model_comparable:]
    with use_cluster(scheduler):
        if scheduler:
            models += map_jobs(partial(_run_on_one_thread, run_fit), pending_fits)
        else:
            # Only one thread at a time can capture a CUDA graph.
            map_fits = map_torch_threads if resolve_device(device) == "cpu" else map
            models += map_fits(run_fit, pending_fits)
    alternatives = [Alternative("existing", "existing", planning.select_candidate(model, 0))]
    for fit, fitted in zip(fits, models, strict=True):
        alternatives += fit.list_alternatives(fitted)
    unconstrained = next(each for each in alternatives if each.name == "unconstrained")
    return AlternativeSearch(planning.check_scores(model, unconstrained.model), rate, alternatives)


def evaluate_alternatives(
    search: AlternativeSearch,
    train: EncodedDataset,
    test: EncodedDataset,
    targets: Targets,
    parameters: AlternativesParameters,
    evaluation: EvaluationParameters,
    seed: int,
) -> tuple[AlternativesMetrics, dict[str, Classifier]]:
    """Compare each alternative with the existing model. Return the metrics and the classifiers."""
    from evenhand.core.evaluation import alternatives

    return alternatives.evaluate_alternatives(
        search, train, test, targets, parameters, evaluation, seed
    )


def pack_alternatives(
    classifiers: Mapping[str, Classifier], saved_model: SavedModel
) -> dict[str, SavedModel]:
    """Return each classifier as a model with the classes and the inputs of `saved_model`."""
    models = {}
    for name, classifier in classifiers.items():
        model, schema = classifier.explainer.model, saved_model.schema
        # The stored parameters describe the fit of `saved_model`, not that of an alternative.
        omitted = {"run", "part", "settings"}
        if not model.needs_scores:
            omitted |= {"score_columns", "estimator_digest"}
        columns = [column for column in schema.columns if column.name in model.encoder.names]
        models[name] = replace(
            saved_model,
            schema=schema.model_copy(update={"columns": columns}),
            components={"classifier": classifier},
            estimator={k: v for k, v in saved_model.estimator.items() if k not in omitted},
        )
    return models


def _run_on_one_thread(
    run_fit: Callable[[AlternativeFit], FairModel], fit: AlternativeFit
) -> FairModel:
    from evenhand.core.nn.threads import limit_to_one_thread

    with limit_to_one_thread():
        return run_fit(fit)


def _find_skipped_reason(
    model: FairModel, search: AlternativesParameters, selection_rate: float
) -> str | None:
    if model.task.name != "binary":
        return f"The search needs a favourable decision, which a {model.task.name} model lacks."
    if not search.enabled:
        return "alternatives.enabled is false."
    if not 0 < selection_rate < 1:
        return "The existing model gives everyone the same decision."
    return None
