"""Training of Wang and Wu's reconstruction: f, then both methods' autoencoders as one ensemble."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from evenhand.core.models.mlp import EnsembleMlp, NetworkConfig
from evenhand.core.models.reconstruction.cooccurrence import CooccurrenceIndex
from evenhand.core.models.reconstruction.edit_applier import EditApplier
from evenhand.core.models.reconstruction.edits import EditSet
from evenhand.core.models.reconstruction.model import Autoencoder, Reconstruction
from evenhand.core.nn.layers import EnsembleRng
from evenhand.core.nn.network import EnsembleNetwork
from evenhand.core.nn.optimisation import Schedule, resolve_device, spawn_seeds
from evenhand.core.nn.threads import limit_to_one_thread
from evenhand.core.parameters.reconstruction import METHODS, Method, ReconstructionParameters, Rule
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.preprocessing.encoder import Encoder, fit_encoder
from evenhand.core.training.reconstruction.autoencoder import train_autoencoder
from evenhand.core.training.reconstruction.calibration import calibrate_thresholds
from evenhand.core.training.reconstruction.candidates import build_edit_set
from evenhand.core.training.reconstruction.dependencies import (
    Dependencies,
    apply_dependencies,
    find_dependencies,
)
from evenhand.core.training.reconstruction.drift import fit_clusterings
from evenhand.core.training.reconstruction.expected_gradients import (
    compute_expected_gradients,
    shrink_group_importances,
)
from evenhand.core.training.reconstruction.feasibility import (
    build_allowed_mask,
    build_cooccurrence_mask,
    fit_cooccurrence_index,
)
from evenhand.core.training.reconstruction.frozen_models import FrozenModel, FrozenNetwork
from evenhand.core.training.reconstruction.objective import Objective, build_objective
from evenhand.core.training.reconstruction.prediction_limit import limit_prediction_change
from evenhand.core.training.reconstruction.published import train_continuous_decoders
from evenhand.core.training.reconstruction.rules import check_rules, resolve_column_rules
from evenhand.core.training.supervised import train_classifier

MAX_TABLE_SIZE = 1_000_000  # rows × columns on which the autoencoder is trained
MIN_ROWS, MIN_GROUP_ROWS = 10_000, 2_000
MAX_EPOCHS, MIN_STEPS = 30, 100
MIN_RELATIVE_GAP = 0.02  # of a column that may be edited, to the largest column's
RETRAINING_MARGIN = 2  # times the β4 at which calibration met `max_prediction_change`
# Bounds on f's learning rate: the minimum, and maxima for each row and summed over the steps.
MIN_RATE, MAX_RATE_PER_ROW, MAX_RATE_SUM, MAX_RATE = 0.004, 1e-6, 3.0, 0.016


def train_reconstruction(
    encoder: Encoder,
    train: EncodedDataset,
    validation: EncodedDataset,
    parameters: ReconstructionParameters,
    seed: int,
    device: str = "cpu",
    user_model: FrozenModel | None = None,
) -> Reconstruction:
    """Train the autoencoders of Eq. 8 and Eq. 9, and before them f unless it is `user_model`."""
    values = [parameters.beta_4]
    return sweep_beta_4(encoder, train, validation, parameters, values, seed, device, user_model)[0]


@limit_to_one_thread()
def sweep_beta_4(
    encoder: Encoder,
    train: EncodedDataset,
    validation: EncodedDataset,
    parameters: ReconstructionParameters,
    values: Sequence[float],
    seed: int,
    device: str = "cpu",
    user_model: FrozenModel | None = None,
) -> list[Reconstruction]:
    """Return `train_reconstruction` at each β4 in `values`, from one f and one ensemble."""
    check_rules(train.dataset, parameters)
    device = resolve_device(device)
    classifier_seed, autoencoder_seed = spawn_seeds(seed, 2)
    if (encoding := parameters.adapt_encoding(encoder.parameters)) != encoder.parameters:
        encoder = fit_encoder(train.dataset.features, None, encoding, train.dataset.entities)
        train, validation = (
            EncodedDataset(rows.dataset, encoder.encode(rows.dataset.features))
            for rows in (train, validation)
        )
    classifier = None
    if user_model is None:
        steps = _compute_step_count(parameters.classifier_steps, len(train), parameters.batch_size)
        schedule = Schedule(steps, parameters.batch_size, _compute_learning_rate(steps, len(train)))
        classifier = train_classifier(encoder, train, validation, schedule, classifier_seed, device)
        model: FrozenModel = FrozenNetwork(classifier)
    else:
        model = user_model

    members = [(method, beta_4) for beta_4 in values for method in METHODS]
    row_seed, training_seed = spawn_seeds(autoencoder_seed, 2)
    train = _subsample_rows(train, row_seed)
    data = EncodedDataset.concat([train, _subsample_rows(validation, row_seed, scale=0.1)])
    autoencoders: Sequence[Autoencoder]
    if parameters.recipe == "published":
        groups = _renumber_groups(data.dataset.constrained_groups)
        rules = {m: [*r.values()] for m, r in _resolve_method_rules(parameters, data).items()}
        dependencies: Dependencies = {}
        autoencoders = train_continuous_decoders(
            model, data, groups, rules, members, parameters, training_seed
        )
    else:
        # Edits and co-occurrences are stored in the model, so their minimum counts are of people.
        people, is_user_model = train.take_one_row_per_person(), user_model is not None
        autoencoders, dependencies = _train_appliers(
            model, data, people, members, parameters, training_seed, device, is_user_model
        )
    remaining: Iterator[Autoencoder] = iter(autoencoders)
    return [
        Reconstruction(
            classifier, {m: next(remaining) for m in METHODS}, parameters.recipe, dependencies
        )
        for _ in values
    ]


def _resolve_method_rules(
    parameters: ReconstructionParameters, data: EncodedDataset
) -> dict[Method, dict[str, Rule]]:
    """Return each method's rules. The baseline's are only that sensitive columns are fixed."""
    return {
        "feature_specific": resolve_column_rules(parameters.rules, data.dataset.metadata),
        "baseline": resolve_column_rules({}, data.dataset.metadata),
    }


def _train_appliers(
    model: FrozenModel,
    data: EncodedDataset,
    people: EncodedDataset,
    members: Sequence[tuple[Method, float]],
    parameters: ReconstructionParameters,
    seed: int,
    device: str,
    corrects_residual: bool,
) -> tuple[list[EditApplier], Dependencies]:
    """Return an `EditApplier` for each of `members`, a method and a β4, and the detected rules."""
    encoder, weights = model.encoder, data.dataset.weights
    dependency_seed, gradient_seed, network_seed, cluster_seed = spawn_seeds(seed, 4)
    groups = _renumber_groups(data.dataset.constrained_groups)
    gradients = compute_expected_gradients(model, data.encoded, gradient_seed, weights)
    attributions = gradients.attributions.numpy()
    importances = shrink_group_importances(attributions, groups, parameters.noise_margin, weights)

    rules, baseline_rules = _resolve_method_rules(parameters, data).values()
    columns = _rank_primary_columns(importances, rules, baseline_rules)[: parameters.max_columns]
    dependencies: Dependencies = {}
    if parameters.detect_dependencies and columns:
        dependencies = find_dependencies(people.dataset.features, rules, columns, dependency_seed)
        rules, names = apply_dependencies(rules, dependencies), encoder.names
        primary_names = dict.fromkeys(rules[names[j]].follows or names[j] for j in columns)
        columns = [names.index(name) for name in primary_names if name not in dependencies]
    edits = build_edit_set(encoder, people, rules, columns, parameters.max_values, dependencies)
    if not len(edits):
        return [_make_identity_applier(encoder)] * len(members), dependencies

    index = fit_cooccurrence_index(encoder, people.dataset.features)
    cooccurrences = build_cooccurrence_mask(index, edits, people.encoded, parameters.min_pair_rows)
    allowed_masks = [
        build_allowed_mask(encoder, edits, [*method_rules.values()], cooccurrences)
        for method_rules in (rules, baseline_rules)
    ]
    feasible_masks = [index.compute_feasible_edits(mask, data.encoded) for mask in allowed_masks]
    objective = build_objective(
        data, gradients, importances, groups, edits, [*rules.values()], members, parameters
    )
    clusterings = None
    if parameters.max_drift is not None:
        features = data.dataset.features
        clusterings = fit_clusterings(encoder, features, edits, parameters.max_drift, cluster_seed)
    step_count = _compute_step_count(parameters.get_size("steps"), len(data), parameters.batch_size)
    schedule = Schedule(step_count, parameters.batch_size, parameters.learning_rate)
    masks, max_change = np.stack(feasible_masks), parameters.max_prediction_change

    def train_members(objective: Objective) -> tuple[list[EditApplier], list[float]]:
        """Return each member, and the factor of its β4 that meets `max_change`."""
        ensemble = train_autoencoder(
            encoder,
            data,
            edits,
            masks,
            objective,
            clusterings,
            parameters,
            schedule,
            network_seed,
            device,
        )

        def calibrate(member_index: int, beta_4_factor: float) -> EditApplier:
            return calibrate_thresholds(
                ensemble,
                member_index,
                data.encoded,
                edits,
                index,
                allowed_masks[int(objective.method_indices[member_index])],
                objective._replace(beta_4=beta_4_factor * objective.beta_4),
                clusterings,
                parameters.drift_weight,
            )

        results = [
            limit_prediction_change(partial(calibrate, member), gradients, weights, max_change)
            for member in range(len(members))
        ]
        return [applier for applier, _ in results], [factor for _, factor in results]

    appliers, factors = train_members(objective)
    if min(factors) < 1 / RETRAINING_MARGIN:
        # An autoencoder that was trained at a far larger β4 ranks the costly edits first.
        scales = (RETRAINING_MARGIN * objective.beta_4.new_tensor(factors)).clamp(max=1)
        appliers = train_members(objective._replace(beta_4=scales * objective.beta_4))[0]
    elif corrects_residual:
        # The objective ignores an edit's effect on the other columns' attributions. So the gap that
        # remains under Eq. 8 is measured and added to FI, and those members are trained again.
        edited = appliers[0].reconstruct_encoded(data.encoded)
        remaining = compute_expected_gradients(model, edited, gradient_seed, weights, data.encoded)
        residuals = shrink_group_importances(
            remaining.attributions.numpy(), groups, parameters.noise_margin, weights
        )
        offsets = objective.importances.new_tensor(residuals - residuals.mean(0))
        corrected = train_members(objective._replace(importances=objective.importances + offsets))
        appliers[:: len(METHODS)] = corrected[0][:: len(METHODS)]
    return appliers, dependencies


def _make_identity_applier(encoder: Encoder) -> EditApplier:
    """Return an `EditApplier` with no edits, for a table without a significant gap."""
    config = NetworkConfig(hidden=(1,), latent_size=1, head=(), outputs=0)
    weights = EnsembleNetwork(encoder, config, EnsembleRng([0])).export_weights()
    return EditApplier(
        EnsembleMlp(encoder, config, weights),
        EditSet(edits=[]),
        CooccurrenceIndex(encoder, []),
        np.empty((encoder.offsets[-1], 0), bool),
    )


def _compute_step_count(max_steps: int, row_count: int, batch_size: int) -> int:
    return min(max_steps, max(MIN_STEPS, MAX_EPOCHS * row_count // batch_size))


def _compute_learning_rate(step_count: int, row_count: int) -> float:
    """Return f's learning rate. At a high one, a small table overfits between two validations."""
    return max(MIN_RATE, min(MAX_RATE_PER_ROW * row_count, MAX_RATE_SUM / step_count, MAX_RATE))


def _subsample_rows(data: EncodedDataset, seed: int, scale: float = 1.0) -> EncodedDataset:
    """Return a random sample of a large `data`, with enough rows per group to estimate FI.

    `scale` multiplies the expected number of rows, both in total and per group.
    """
    max_rows = scale * max(MAX_TABLE_SIZE // data.encoded.index.shape[1], MIN_ROWS)
    if len(data) <= max_rows:
        return data
    groups = data.dataset.constrained_groups + 1
    group_sizes = np.bincount(groups)[groups]
    probabilities = np.maximum(max_rows / len(data), scale * MIN_GROUP_ROWS / group_sizes)
    return data.take(np.flatnonzero(np.random.default_rng(seed).random(len(data)) < probabilities))


def _renumber_groups(groups: np.ndarray) -> np.ndarray:
    """Return consecutive group indices, since a fold may lack a group. -1 is preserved."""
    return np.unique(np.r_[-1, groups], return_inverse=True)[1][1:] - 1


def _rank_primary_columns(
    importances: np.ndarray, rules: dict[str, Rule], baseline_rules: dict[str, Rule]
) -> list[int]:
    """Return the primary columns with an importance gap, including their followers', by size."""
    names = list(rules)
    name_to_index = {name: j for j, name in enumerate(names)}
    primary_indices = [name_to_index[rule.follows or name] for name, rule in rules.items()]
    gaps = np.bincount(primary_indices, np.ptp(importances, axis=0), len(names))
    ranked = np.argsort(-gaps, kind="stable").tolist()
    min_gap = MIN_RELATIVE_GAP * gaps.max()
    return [
        j for j in ranked if gaps[j] > min_gap and baseline_rules[names[j]].direction != "fixed"
    ]
