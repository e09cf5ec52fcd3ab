"""Step II: distil the solver's scores into F_z and M_y, which have no group output.

M_y has two outputs, one for step I's logit and one for the corrected logit. Any blend of them is
a network of one output, so the whole path between the two costs no further training. A member
learns its own step I estimates on its own training rows, so its fold stays held out.

Given an existing model, the first output approximates its logit and the second is only the shift.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from evenhand.core.models.members import MemberConfig
from evenhand.core.models.mlp import EnsembleMlp
from evenhand.core.nn.cuda_graphs import LearningRateFactor, capture_cuda_graph
from evenhand.core.nn.layers import EnsembleRng, Inputs
from evenhand.core.nn.losses import compute_label_losses
from evenhand.core.nn.network import EnsembleNetwork, predict_in_batches
from evenhand.core.nn.optimisation import Optimiser, spawn_seeds
from evenhand.core.parameters.disentanglement import DisentanglementParameters
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.training.auxiliary import make_memberships, make_schedule
from evenhand.core.training.classifier.estimation import EmbeddingMask, Estimates
from evenhand.core.training.classifier.examples import Examples, add_synthetic_examples
from evenhand.core.training.classifier.solver import Solver
from evenhand.core.training.disentanglement.terms import DisentanglementLoss

# The last steps tune on L_y alone, as the paper's final stage does.
# The binary task's shift is nearly linear in what step I learned. Any other takes this many times
# the steps, at twice the learning rate.
STEP_FACTOR = 3
# A multiclass loss sees the logits times this, so that it guards the decisions most.
MULTICLASS_SHARPNESS = 2.0
TUNING_FRACTION = 0.4
LEARNING_RATE_FACTOR = 0.5  # of step I's


def distil_scores(
    estimates: Estimates,
    solver: Solver,
    rows: EncodedDataset,
    parameters: DisentanglementParameters,
    seed: int,
    device: str,
) -> tuple[EnsembleMlp, np.ndarray]:
    """Return the student, and its complete logits (members, rows, 2, *task.output_shape)."""
    student = _Student(estimates, solver, rows, parameters, seed, device)
    student.train()
    return student.predict()


class _Student:
    def __init__(
        self,
        estimates: Estimates,
        solver: Solver,
        rows: EncodedDataset,
        parameters: DisentanglementParameters,
        seed: int,
        device: str,
    ) -> None:
        self.estimates, self.rows = estimates, rows
        self.parameters, self.device = parameters, device
        teacher, member_count = estimates.network, estimates.network.member_count
        shared_seed, sketch_seed, batch_seed, *seeds, synthetic_seed = spawn_seeds(
            seed, 4 + member_count
        )
        rng = EnsembleRng(seeds, shared_seed, device)
        self.teacher = EnsembleNetwork.from_model(teacher).to(device)
        self.supervision = supervision = solver.supervision
        task = supervision.task
        self.sharpness = MULTICLASS_SHARPNESS if task.output_shape else 1.0
        is_long = task.name != "binary" or supervision.is_correction
        step_factor = STEP_FACTOR if is_long else 1
        self.regulariser_interval = step_factor * parameters.hiding_every
        initial = estimates.copy_label_outputs((1, 0 if supervision.is_correction else 1))
        self.network = EnsembleNetwork(teacher.encoder, initial.config, rng, parameters.dropout)
        self.network.load_state_dict(EnsembleNetwork.from_model(initial).state_dict())
        self.network.to(device)

        def to_tensor(array: np.ndarray) -> Tensor:
            return torch.tensor(array, dtype=torch.float32, device=device)

        dataset = rows.dataset
        # L_adv and L_local can condition only on a binary label.
        self.labels = to_tensor(supervision.labels * (task.name == "binary"))
        self.memberships = make_memberships(rows, device)[:, 0]
        self.train_masks = to_tensor(estimates.folds.train_masks.T)
        weights = np.ones(len(rows)) if dataset.weights is None else dataset.weights
        row_weights = estimates.folds.train_masks * (weights / weights.mean())
        label_logits, additive_logits = estimates.label_logits, estimates.additive_logits
        self.base_logits = np.stack(
            [additive_logits, label_logits if supervision.is_correction else additive_logits], 2
        )
        scores = np.stack([label_logits, label_logits + solver.shifts], 2)
        examples = Examples(rows.encoded, row_weights, self.base_logits, scores)
        if task.output_shape and not supervision.is_correction:
            examples = add_synthetic_examples(examples, estimates, solver, synthetic_seed)
        self.inputs = Inputs.from_encoded(examples.encoded, device)
        self.weights = to_tensor(examples.weights.T).contiguous()
        # Logits are measured from the threshold, where the loss then is most sensitive.
        threshold = supervision.find_threshold(label_logits[0])
        # Both are (rows, members, 2, outputs).
        self.offsets, self.targets = (
            to_tensor(np.swapaxes(array, 0, 1)).reshape(*self.weights.shape, 2, -1).contiguous()
            for array in (
                examples.offsets - threshold,
                task.apply_link(self.sharpness * (examples.logits - threshold)),
            )
        )

        schedule = make_schedule(parameters, len(rows))
        self.schedule = replace(
            schedule,
            step_count=min(step_factor * parameters.distillation_steps, schedule.step_count),
            learning_rate=(1 + is_long) * LEARNING_RATE_FACTOR * schedule.learning_rate,
        )
        term_weights = parameters.model_dump(include={"lambda_rec", "lambda_1", "lambda_2"})
        counts = self.memberships.sum(0).clamp(min=1)
        self.regulariser = DisentanglementLoss(
            teacher.encoder,
            [MemberConfig(seed=member_seed, **term_weights) for member_seed in seeds],
            counts / counts.sum(),
            parameters,
            self.schedule,
            rng,
            sketch_seed,
            task.name == "binary"
            and any(label is not None for _, label in estimates.group_outputs),
        )
        self.optimiser = Optimiser([self.network, self.regulariser.decoder], self.schedule)
        self.mask = EmbeddingMask(self.network, estimates.bin_mask, estimates.directions == 0)
        self.generator, self.batch_seed = rng.shared_generator, batch_seed
        self.fold_rows = [np.flatnonzero(~mask) for mask in estimates.folds.train_masks]
        self.regulariser_size = min(parameters.hiding_rows, *map(len, self.fold_rows))

    def train(self) -> None:
        take_step = capture_cuda_graph(self._learn, self.device, self.generator)
        for batch in self._iterate_batches():
            take_step(*batch)

    def predict(self) -> tuple[EnsembleMlp, np.ndarray]:
        frozen = self.network.select_members()
        frozen.body.columns.impute_unseen_bins(frozen.encoder)
        EmbeddingMask(frozen, self.estimates.bin_mask, self.estimates.directions == 0)
        logits = self.estimates.folds.predict(partial(predict_in_batches, frozen))
        model = frozen.to_model(np.full(frozen.member_count, 1 / frozen.member_count))
        logits = logits.reshape(self.base_logits.shape) + self.base_logits
        if self.supervision.is_correction:
            logits[:, :, 0] = self.estimates.label_logits
        return model, logits

    def _iterate_batches(self) -> Iterator[tuple[float, Tensor, bool]]:
        """Yield the arguments of `_learn`. A batch for the regulariser starts with one fold."""
        fold_rows, rng = self.fold_rows, np.random.default_rng(self.batch_seed)
        batches = self.schedule.iterate_batches(
            len(self.weights), self.batch_seed, "Step II", self.device
        )
        for step, (factor, row_indices) in enumerate(batches):
            count, remainder = divmod(step, self.regulariser_interval)
            regularise = not remainder and step < (1 - TUNING_FRACTION) * self.schedule.step_count
            if regularise:
                sample = rng.choice(fold_rows[count % len(fold_rows)], self.regulariser_size, False)
                row_indices = torch.cat(
                    [torch.as_tensor(sample).to(row_indices, non_blocking=True), row_indices]
                )
            yield factor, row_indices, regularise

    def _learn(self, factor: LearningRateFactor, row_indices: Tensor, regularise: bool) -> None:
        """Take one step on L_full (Eq. 11), whose L_y has the solver's scores as soft labels."""
        targets, offsets, weights = (
            tensor.index_select(0, row_indices)
            for tensor in (self.targets, self.offsets, self.weights)
        )
        latent = self.network.compute_latent(self.inputs.take(row_indices))
        logits = self.network.head(latent).mT.unflatten(1, (2, -1)) + offsets.permute(1, 2, 3, 0)
        errors = compute_label_losses(
            self.supervision.task, self.sharpness * logits, targets.permute(1, 2, 3, 0)
        )
        losses = (
            self.parameters.lambda_3 / self.sharpness * (errors.sum((1, 2)) * weights.T).mean(1)
        )
        if regularise:
            size = self.regulariser_size
            losses = losses + self._regularise(latent[:, :size], row_indices[:size], factor)
        self.optimiser.step(losses, factor)
        self.mask.apply()

    def _regularise(self, latent: Tensor, rows: Tensor, factor: LearningRateFactor) -> Tensor:
        """Return L_rec + λ1 L_adv + λ2 L_local, and zero for the member that holds `rows` out."""
        inputs, attribute_latent = self.inputs.take(rows), self.teacher.compute_latent
        if self.parameters.standardise:
            latent = latent - latent.mean(1, keepdim=True)
            latent = latent * (latent.square().mean(1, keepdim=True) + 1e-8).rsqrt()
        losses = self.regulariser.compute_loss(
            latent,
            attribute_latent(inputs),
            inputs,
            self.memberships[rows],
            self.labels[rows],
            factor,
        )
        return self.parameters.hiding_every * self.train_masks[rows[:1]][0] * losses
