"""Steps I and II of the representation, for several settings of Eq. 11 at once.

The output is rounded to a grid, and training adds uniform noise of the grid's size instead. So d
sees all that the output will hold, and no detail is left at a scale that d cannot resolve. Cells
leave no such detail either, so with cells F_z is neither screened, pruned nor rounded.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from evenhand.core.models.members import MemberConfig
from evenhand.core.models.representation import Representation
from evenhand.core.nn.cuda_graphs import LearningRateFactor, capture_cuda_graph
from evenhand.core.nn.layers import EnsembleRng, Inputs, StackedMlp
from evenhand.core.nn.network import predict_in_batches
from evenhand.core.nn.optimisation import Optimiser, Schedule, spawn_seeds
from evenhand.core.nn.threads import limit_to_one_thread
from evenhand.core.parameters.disentanglement import TrainerParameters
from evenhand.core.parameters.representation import (
    DEFAULT_NEIGHBOURS,
    DEFAULT_WEIGHTS,
    RepresentationParameters,
)
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.preprocessing.encoder import Encoder
from evenhand.core.training.auxiliary import (
    count_constrained_groups,
    make_memberships,
    train_attribute_network,
)
from evenhand.core.training.disentanglement import losses
from evenhand.core.training.representation.inputs import (
    build_reconstruction_targets,
    resample_by_weight,
)
from evenhand.core.training.representation.network import RepresentationNetwork
from evenhand.core.training.representation.screening import ColumnLeakages
from evenhand.core.training.supervised import compute_task_losses

# Each term's factor when its λ has the default value.
TERM_FACTORS = {"lambda_rec": 1.0, "lambda_1": 2.5, "lambda_2": 0.1, "lambda_3": 5.0}
DECORRELATION_FACTOR = 0.1
# On L_adv where F_z reads every column: with labels, or else with cells.
LABEL_ADVERSARY_FACTOR, CELL_ADVERSARY_FACTOR = 4.0, 2.5
CELL_NOISE = 1.5  # about the width of a cell
MAX_EXPLAINED_VARIANCE = 0.02  # of the group, by d. Above it, L_adv grows quadratically.
CELL_NOISE = 1.0  # about the width of a cell
# With labels F_z reads every column, so the grid is coarser: on the label's dimensions, and others.
LABEL_GRID_FACTORS = 4.5, 1.5
PRUNING_PROGRESS = 0.6
FULL_GRID_LEAKAGE, MIN_GRID_FRACTION = 0.02, 0.1
DECODER_NOISE = 0.6  # the least width of the noise on the input of G and M_y
DEFAULT_WIDTH = 4
DECODER_SIZE, ADVERSARY_SIZES = 32, (48, 24)
BATCH_SIZE, LEARNING_RATE, WEIGHT_DECAY = 512, 0.01, 0.01
MOMENTUM = 0.5  # the paper's; with more, F_z and d oscillate
MIN_STEP_COUNT, MAX_STEP_COUNT, EPOCH_COUNT = 200, 500, 15
# On a wide table the batch shrinks to this many values, but not below the rows of L_local.
MAX_BATCH_VALUES = 100_000
LOCAL_ROW_COUNT, LOCAL_INTERVAL = 128, 4
MATCH_THRESHOLD_COUNT, MAX_MATCH_THRESHOLD = 32, 2.2


@limit_to_one_thread()
def train_members(
    encoder: Encoder,
    train: EncodedDataset,
    validation: EncodedDataset,
    members: Sequence[MemberConfig],
    parameters: RepresentationParameters,
    seed: int,
    device: str = "cpu",
) -> list[Representation]:
    """Return a representation for each of `members`, whose λ values replace those of `parameters`.

    Step I stops early on `validation`. Step II trains on those rows too.
    """
    trainer = _Trainer(encoder, train, validation, members, parameters, seed, device)
    trainer.train_step_two()
    model, grids = (
        trainer.network.to_model(),
        trainer.noise_widths[:, 0].cpu().numpy().astype(float).round(6),
    )
    is_rounded = parameters.resolution > 0 and parameters.cells is None
    return [
        Representation(model.with_member_weights(is_member), grid=grid if is_rounded else None)
        for is_member, grid in zip(np.eye(len(members)), grids, strict=True)
    ]


def count_label_dimensions(output_count: int, width: int) -> int:
    """Return how many of the first dimensions of z are trained for a label of `output_count`."""
    return max(min(output_count - 1, width // 2), 1)


class _Trainer:
    def __init__(
        self,
        encoder: Encoder,
        train: EncodedDataset,
        validation: EncodedDataset,
        members: Sequence[MemberConfig],
        parameters: RepresentationParameters,
        seed: int,
        device: str,
    ) -> None:
        def to_tensor(array: np.ndarray | Sequence[float]) -> Tensor:
            return torch.tensor(array, dtype=torch.float32, device=device)

        sample_seed, step_one_seed, target_seed, shared_seed, self.seed = spawn_seeds(seed, 5)
        columns = ColumnLeakages.from_rows(encoder, EncodedDataset.concat([train, validation]))
        train, validation = (resample_by_weight(rows, sample_seed) for rows in (train, validation))
        rows = EncodedDataset.concat([train, validation])
        self.device, self.neighbour_count = device, parameters.neighbours or DEFAULT_NEIGHBOURS
        self.has_cells = parameters.cells is not None
        labels, task = rows.dataset.labels, rows.dataset.metadata.make_task()
        strengths = {
            name: np.array([getattr(member, name) for member in members]) / default
            for name, default in DEFAULT_WEIGHTS.items()
        }
        # Far above its default, L_adv would leave z no information at all.
        strengths["lambda_1"] = np.minimum(strengths["lambda_1"], strengths["lambda_1"] ** 0.5)
        strengths["lambda_3"] *= labels is not None
        has_label, width = strengths["lambda_3"] > 0, parameters.code_size or DEFAULT_WIDTH
        factors = {name: TERM_FACTORS[name] * strengths[name] for name in TERM_FACTORS}
        unlabelled_factor = CELL_ADVERSARY_FACTOR if self.has_cells else 1
        factors["lambda_1"] *= np.where(has_label, LABEL_ADVERSARY_FACTOR, unlabelled_factor)
        factors["lambda_match"] = np.array([member.lambda_match for member in members])
        self.factors = {name: to_tensor(values) for name, values in factors.items() if values.any()}

        column_masks = np.array([*map(columns.select_columns, strengths["lambda_1"])])
        column_masks |= self.has_cells
        label_count = count_label_dimensions(task.output_count, width)
        label_masks = has_label[:, None] & (np.arange(width) < label_count)
        grids = parameters.resolution * np.select(
            [label_masks, has_label[:, None]], LABEL_GRID_FACTORS, 1
        )
        if self.has_cells:
            grids = np.full_like(grids, CELL_NOISE)
        self.noise_widths = to_tensor(grids[:, None])
        self.column_leakages = to_tensor(columns.leakages.clip(min=0))
        rng = EnsembleRng([member.seed for member in members], shared_seed, device)
        self.generator, group_count = rng.shared_generator, count_constrained_groups(rows)
        self.network = RepresentationNetwork(
            encoder, column_masks, label_masks, columns.leakages.argsort(), task.output_count, rng
        ).to(device)

        self.schedule = _make_schedule(parameters, len(rows), len(encoder.columns))
        is_read = column_masks.any(0) | has_label.any()
        probabilities = _estimate_groups(
            encoder, train, validation, is_read, self.schedule, step_one_seed, device
        )
        self.inputs = Inputs.from_encoded(rows.encoded, device)
        self.memberships = make_memberships(rows, device)[:, 0]
        self.group_frequencies = to_tensor(probabilities.mean(0).clip(min=1e-6))
        self.group_probabilities = to_tensor(probabilities)
        # On this scale, the variance that d explains is 1 if z determines the group.
        self.group_scales = ((group_count - 1) * self.group_frequencies).rsqrt()
        self.targets = to_tensor(build_reconstruction_targets(encoder, rows.encoded, target_seed))
        self.task, self.strata = task, to_tensor(np.zeros(len(rows)))
        if labels is not None:
            self.strata = to_tensor(task.stratify(labels))
            self.labels = to_tensor(task.fit(labels).encode_labels(labels).reshape(len(rows), -1))
        is_alike = label_masks[:, :, None] == label_masks[:, None]
        self.pair_masks = to_tensor(is_alike & ~np.eye(width, dtype=bool))

        decoder_sizes = (width + group_count, DECODER_SIZE, self.targets.shape[1])
        self.decoder = StackedMlp(decoder_sizes, rng).to(device)
        self.adversary = StackedMlp((width, *ADVERSARY_SIZES, group_count), rng).to(device)
        self.explained_variances = to_tensor(np.zeros(len(members)))  # a running mean
        self.optimiser = Optimiser([self.network, self.decoder], self.schedule)
        self.adversary_optimiser = Optimiser(
            [self.adversary], replace(self.schedule, learning_rate=2 * LEARNING_RATE)
        )

    def train_step_two(self) -> None:
        run_step = capture_cuda_graph(self._take_step, self.device, self.generator)
        batches = self.schedule.iterate_batches(
            len(self.targets), self.seed, "Step II", self.device
        )
        for step, batch in enumerate(batches):
            if step == int(PRUNING_PROGRESS * self.schedule.step_count) and not self.has_cells:
                self._prune(batch[1])
            run_step(*batch, step % LOCAL_INTERVAL == 0)
        self.network.freeze(self.inputs)

    def _prune(self, row_indices: Tensor) -> None:
        """Prune F_z, and refine each dimension's grid in proportion to its columns' leakage."""
        self.network.prune(self.inputs.take(row_indices))
        leakages = torch.tensordot(self.column_leakages, self.network.column_masks, 1)[:, None]
        fractions = (leakages / FULL_GRID_LEAKAGE).clamp(MIN_GRID_FRACTION, 1)
        # Beside a label's dimension, exact values would let a probe isolate what only it has read.
        self.noise_widths *= fractions.maximum(self.network.label_masks.amax(2, keepdim=True))

    def _take_step(self, factor: LearningRateFactor, row_indices: Tensor, is_local: bool) -> None:
        """Take one step on L_full (Eq. 11), and one on L_d."""
        z, terms = self.network(self.inputs.take(row_indices)), {}
        noise = torch.rand(2, *z.shape[:0:-1], generator=self.generator, device=z.device).mT - 0.5
        output = z + self.noise_widths * noise[0]
        noisy = z + self.noise_widths.clamp(min=DECODER_NOISE) * noise[1]
        memberships = self.memberships.index_select(0, row_indices)
        probabilities = self.group_probabilities.index_select(0, row_indices)
        if "lambda_rec" in self.factors:
            attribute = (memberships - self.group_frequencies) * self.group_scales
            decoded = self.decoder(torch.cat([noisy.mT, attribute.T.expand(len(z), -1, -1)], 1).mT)
            terms["lambda_rec"] = _compute_squared_error(
                decoded, self.targets.index_select(0, row_indices)
            )
        if "lambda_1" in self.factors:
            groups = (probabilities - probabilities.mean(0)) * self.group_scales
            self.adversary_optimiser.step(
                _compute_squared_error(self.adversary(output.detach()), groups), 0.3 + 0.7 * factor
            )
            explained = groups.square().sum() / len(groups) - _compute_squared_error(
                self.adversary(output), groups
            )
            self.explained_variances.lerp_(explained.detach(), 0.1)
            excess = (self.explained_variances / MAX_EXPLAINED_VARIANCE).clamp(min=1)
            terms["lambda_1"] = excess * explained
        if "lambda_2" in self.factors and is_local:
            terms["lambda_2"] = LOCAL_INTERVAL * losses.compute_local_share_loss(
                output[:, :LOCAL_ROW_COUNT],
                memberships[:LOCAL_ROW_COUNT],
                self.strata[row_indices[:LOCAL_ROW_COUNT]],
                self.group_frequencies,
                self.neighbour_count,
            )
        if "lambda_3" in self.factors:
            terms["lambda_3"] = compute_task_losses(
                self.task,
                self.network.head(noisy * self.network.label_masks),
                self.labels.index_select(0, row_indices),
            ).mean(1)
        if "lambda_match" in self.factors:
            terms["lambda_match"] = self._compute_match_loss(z, probabilities)
        # Without this term, dimensions become copies of each other.
        correlations = z.mT @ z / len(row_indices) * self.pair_masks
        total = DECORRELATION_FACTOR * correlations.square().sum(2).mean(1)
        for name, term in terms.items():
            total = total + self.factors[name] * term
        self.optimiser.step(total, factor)
        self.network.apply_masks()

    def _compute_match_loss(self, z: Tensor, probabilities: Tensor) -> Tensor:
        count, limit = MATCH_THRESHOLD_COUNT, MAX_MATCH_THRESHOLD
        directions = torch.randn(count, z.shape[2], generator=self.generator, device=z.device)
        thresholds = torch.linspace(-limit, limit, count, device=z.device)[:, None]
        return losses.compute_match_loss(
            z, probabilities, functional.normalize(directions), thresholds
        )


def _compute_squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs - targets).square().sum((1, 2)) / len(targets)


def _make_schedule(
    parameters: RepresentationParameters, row_count: int, column_count: int
) -> Schedule:
    batch_size = int(np.clip(MAX_BATCH_VALUES // column_count, LOCAL_ROW_COUNT, BATCH_SIZE))
    steps_per_epoch = max(row_count // batch_size, 1)
    step_count = int(np.clip(EPOCH_COUNT * steps_per_epoch, MIN_STEP_COUNT, MAX_STEP_COUNT))
    if parameters.epochs:
        step_count = max(round(parameters.epochs * steps_per_epoch), 1)
    step_count = min(step_count, parameters.max_steps or step_count)
    return Schedule(
        step_count, batch_size, LEARNING_RATE, momentum=MOMENTUM, weight_decay=WEIGHT_DECAY
    )


def _estimate_groups(
    encoder: Encoder,
    train: EncodedDataset,
    validation: EncodedDataset,
    is_read: np.ndarray,
    schedule: Schedule,
    seed: int,
    device: str,
) -> np.ndarray:
    """Step I: return P(group | the columns in `is_read`) for `train` and then `validation`.

    z is a function of those columns, so d has the same optimum on this target as on the group,
    with far less variance.
    """

    def mask_columns(rows: EncodedDataset) -> EncodedDataset:
        index = np.where(is_read, rows.encoded.index, np.array(encoder.offsets[:-1], np.int32))
        return replace(
            rows, encoded=replace(rows.encoded, index=index, value=rows.encoded.value * is_read)
        )

    train, validation = mask_columns(train), mask_columns(validation)
    step_count = max(schedule.step_count // 3, 1)
    parameters = TrainerParameters(
        min_steps=step_count, max_steps=step_count, batch_size=schedule.batch_size
    )
    network = train_attribute_network(encoder, train, validation, parameters, [seed], device)
    logits = [
        predict_in_batches(network, rows.encoded)[0] for rows in (train, validation) if len(rows)
    ]
    return torch.from_numpy(np.concatenate(logits)).softmax(1).numpy()
