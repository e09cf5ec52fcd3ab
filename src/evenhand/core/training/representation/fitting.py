"""Fitting a `Representation`: the split, the recipe, the cells and their certificate."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evenhand.core.data.dataset import Dataset
from evenhand.core.models.members import MemberConfig
from evenhand.core.models.mlp import LATENT_SCALE
from evenhand.core.models.representation import Representation
from evenhand.core.nn.optimisation import resolve_device, spawn_seeds
from evenhand.core.parameters.disentanglement import DisentanglementParameters
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.parameters.representation import DEFAULT_WEIGHTS, RepresentationParameters
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.preprocessing.encoder import fit_encoder
from evenhand.core.training.disentanglement.published import (
    PublishedTraining,
    check_published_recipe,
)
from evenhand.core.training.representation.inputs import fit_linear_encoder
from evenhand.core.training.representation.quantiser import (
    compute_certified_gap,
    fit_centroids,
    measure_cluster_leakage,
    merge_clusters,
)
from evenhand.core.training.representation.trainer import count_label_dimensions, train_members

MIN_CENTROID_COUNT = 200
GROUP_BALANCE_WEIGHTS = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 50.0)  # less below the default λ1
LABEL_DISTANCE_FACTOR = 6.0  # on the label's dimensions, so that cells keep the label first
CENTROID_PRIOR_ROWS = 20  # of average groups, added to each centroid's own
# Leakages this close are equal within the probe's noise.
LEAKAGE_TOLERANCE = 0.015
MAX_FIT_PEOPLE, MAX_FIT_VALUES = 100_000, 10_000_000


def train_representation(
    dataset: Dataset,
    parameters: RepresentationParameters,
    seed: int,
    device: str = "cpu",
    encoding: EncodingParameters | None = None,
    disentanglement: DisentanglementParameters | None = None,
) -> Representation:
    """Return the representation of `disentanglement.recipe`, quantised if `parameters.cells`."""
    device, encoding = resolve_device(device), encoding or EncodingParameters()
    network = disentanglement or DisentanglementParameters()
    network = network.replace(**parameters.select_network_overrides())
    dataset = replace(dataset, scores=None)
    has_label = dataset.labels is not None and network.lambda_3 > 0
    if network.recipe == "default" and not has_label:
        dataset = replace(dataset, labels=None)
    split_seed, training_seed = spawn_seeds(seed, 2)
    # A simple random sample, as the certificate assumes. Not even the encoder is fitted on it.
    order, starts = _shuffle_people(dataset, split_seed)
    held_out_count = round(
        parameters.certificate_share * (len(starts) - 1) * bool(parameters.cells)
    )
    held_out, starts = order[: starts[held_out_count]], starts[held_out_count:]
    if network.recipe == "published":
        fitted = dataset.take(order[starts[0] :])
        candidates = [
            _train_published(fitted, parameters, network, encoding, training_seed, device)
        ]
    else:
        starts = starts[: min(MAX_FIT_PEOPLE, MAX_FIT_VALUES // len(dataset.features.columns)) + 1]
        fitted = dataset.take(order[starts[0] : starts[-1]])
        validation_size = starts[(len(starts) - 1) // 10] - starts[0]
        candidates = _train_default(
            fitted, validation_size, parameters, network, encoding, training_seed, device
        )
    # One row of each person, so that no centroid is the mean of one person's rows.
    people = dataset.take(order[starts[:-1][:MAX_FIT_PEOPLE]])
    representation = _select_candidate(candidates, people, parameters.max_leakage, seed)
    if parameters.cells is None:
        return representation
    strength = 0.0
    if network.recipe == "default":
        strength = min(network.lambda_1 / DEFAULT_WEIGHTS["lambda_1"], 1)
        if has_label:
            representation = _stretch_label_dimensions(representation)
    representation = _quantise(representation, people, parameters, strength, seed)
    return _certify(representation, dataset.take(held_out))


def _train_default(
    dataset: Dataset,
    validation_size: int,
    parameters: RepresentationParameters,
    network: DisentanglementParameters,
    encoding: EncodingParameters,
    seed: int,
    device: str,
) -> list[Representation]:
    """Return one representation for each `lambda_match`, ascending."""
    encoder = fit_linear_encoder(dataset, encoding)
    rows = EncodedDataset(dataset, encoder.encode(dataset.features))
    validation, train = map(rows.take, np.split(np.arange(len(rows)), [validation_size]))
    member_seed, ensemble_seed = spawn_seeds(seed, 2)
    weights = network.model_dump(include=set(DEFAULT_WEIGHTS))
    members = [
        MemberConfig(seed=member_seed, lambda_match=weight, **weights)
        for weight in sorted(parameters.lambda_match)
    ]
    parameters = parameters.replace(neighbours=network.neighbours)
    return train_members(encoder, train, validation, members, parameters, ensemble_seed, device)


def _train_published(
    dataset: Dataset,
    parameters: RepresentationParameters,
    network: DisentanglementParameters,
    encoding: EncodingParameters,
    seed: int,
    device: str,
) -> Representation:
    defaults = RepresentationParameters()
    is_set = {
        f"representation.{name}": getattr(parameters, name) != getattr(defaults, name)
        for name in ("lambda_match", "resolution", "max_leakage")
    }
    check_published_recipe(dataset, network, is_set)
    encoder = fit_encoder(dataset.features, None, encoding, dataset.entities)
    training = PublishedTraining.from_step_one(encoder, dataset, network, seed, device)
    return Representation(training.train_step_two(network, seed, device, add_baseline=False))


def _select_candidate(
    candidates: list[Representation], people: Dataset, max_leakage: float, seed: int
) -> Representation:
    if len(candidates) == 1:
        return candidates[0]
    leakages = []
    for candidate in candidates:
        latents = candidate.transform(people.features)
        clusters = fit_centroids(latents, MIN_CENTROID_COUNT, seed).assign_clusters(latents)
        leakages.append(measure_cluster_leakage(clusters, people.constrained_groups))
    return candidates[_find_first_within_limit(leakages, max_leakage)]


def _stretch_label_dimensions(representation: Representation) -> Representation:
    """Return `representation` with the label's dimensions scaled up."""
    model = representation.model
    scales = model.weights[LATENT_SCALE].copy()
    count = count_label_dimensions(model.config.outputs, model.latent_size)
    scales[..., :count] *= LABEL_DISTANCE_FACTOR
    return Representation(replace(model, weights=model.weights | {LATENT_SCALE: scales}))


def _quantise(
    representation: Representation,
    people: Dataset,
    parameters: RepresentationParameters,
    strength: float,
    seed: int,
) -> Representation:
    """Return `representation` with the least balanced cells that meet `parameters.max_leakage`."""
    cell_count, groups = parameters.cells or 0, people.constrained_groups
    latents = representation.transform(people.features)
    unmerged = fit_centroids(latents, max(MIN_CENTROID_COUNT, 2 * cell_count), seed)
    centroid_indices = unmerged.assign_clusters(latents)
    counts = np.zeros((len(unmerged.codebook), groups.max() + 2))
    weights = 1 if people.weights is None else people.weights / people.weights.mean()
    np.add.at(counts, (centroid_indices, groups), weights)
    counts = counts[:, :-1] + CENTROID_PRIOR_ROWS * counts[:, :-1].sum(0) / len(people)
    candidates = [
        merge_clusters(unmerged, counts, cell_count, weight)
        for weight in sorted({strength * weight for weight in GROUP_BALANCE_WEIGHTS})
    ]
    leakages = [
        measure_cluster_leakage(candidate.centroid_to_cluster[centroid_indices], groups)
        for candidate in candidates
    ]
    index = _find_first_within_limit(leakages, parameters.max_leakage)
    return replace(representation, quantiser=candidates[index])


def _certify(representation: Representation, held_out: Dataset) -> Representation:
    assert representation.quantiser is not None
    latents = replace(representation, quantiser=None).transform(held_out.features)
    gap = compute_certified_gap(
        representation.quantiser.assign_clusters(latents),
        held_out.constrained_groups,
        sum(group.constrained for group in held_out.metadata.groups),
        held_out.entities,
        held_out.weights,
    )
    return replace(representation, certified_gap=gap)


def _shuffle_people(dataset: Dataset, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return row indices with people in random order, and the offsets that delimit each person."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(dataset))
    if dataset.entities is None:
        return order, np.arange(len(dataset) + 1)
    distinct, person_of_row = np.unique(dataset.entities, return_inverse=True)
    ranks = rng.permutation(len(distinct))[person_of_row]
    return order[np.argsort(ranks[order], kind="stable")], np.r_[0, np.bincount(ranks).cumsum()]


def _find_first_within_limit(leakages: Sequence[float], limit: float) -> int:
    """Return the index of the first leakage within `limit` or, if none is, near the lowest."""
    lowest = min(leakages)
    threshold = limit if lowest <= limit else lowest + LEAKAGE_TOLERANCE
    return int(np.argmax(np.array(leakages) <= threshold))
