"""A fitted classifier or regressor of encoded rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from evenhand.core.models.additive import AdditiveModel
from evenhand.core.models.decision import DecisionRule
from evenhand.core.models.mlp import EnsembleMlp, combine_outputs, select_member_weights
from evenhand.core.models.protocols import Predictions
from evenhand.core.preprocessing.encoder import EncodedFeatures
from evenhand.core.tasks import Task
from evenhand.core.utils.bundle import Bundle
from evenhand.core.utils.threads import map_chunks

BATCH_SIZE = 16_384  # rows in one thread's job


@dataclass(frozen=True, eq=False)
class EnsembleModel(EnsembleMlp):
    """A `ScoreModel` whose logit is the weighted mean of its members' logits, plus `additive`.

    A model with a `surrogate` is a correction: it adds that to the logit of an existing model,
    from `EncodedFeatures.scores`. The surrogate approximates the sum from the columns alone, and
    is used only for explanations.
    """

    member_weights: np.ndarray  # (members,)
    decision_rule: DecisionRule = field(default_factory=DecisionRule)
    additive: AdditiveModel | None = None
    surrogate: "EnsembleModel | None" = None

    @property
    def task(self) -> Task:
        return self.decision_rule.task

    @property
    def needs_scores(self) -> bool:
        return self.surrogate is not None

    @property
    def latent_size(self) -> int:
        """The width of `predict_latent`: all members' latent vectors, concatenated."""
        return self.member_count * self.config.latent_size

    def with_member_weights(self, member_weights: Sequence[float] | np.ndarray) -> Self:
        """Return the model with these `member_weights`, without the members of weight zero."""
        member_indices = np.flatnonzero(member_weights)
        return replace(
            self,
            weights=select_member_weights(self.weights, member_indices),
            member_weights=np.asarray(member_weights, float)[member_indices],
        )

    def select_class(self, class_index: int) -> "EnsembleModel":
        """Return the model whose one logit is that of a class, less the mean over the classes."""
        class_count = self.config.outputs
        weights = np.eye(class_count)[class_index] - 1 / class_count
        network, additive = combine_outputs(self, weights[:, None]), self.additive
        if additive is not None:
            additive = AdditiveModel(additive.basis, additive.coefficients @ weights)
        return EnsembleModel(
            self.encoder, network.config, network.weights, self.member_weights, additive=additive
        )

    def predict(self, encoded: EncodedFeatures) -> Predictions:
        """Return the decisions of `decision_rule` together with the logits."""
        logits = self.predict_logits(encoded)
        decisions = self.decision_rule.decide(logits)
        return Predictions(
            decisions.view(np.int8) if decisions.dtype == bool else decisions, logits
        )

    def predict_logits(self, encoded: EncodedFeatures) -> np.ndarray:
        """Return the logits, (rows, *task.output_shape).

        Rounding depends on the batch size. In float64 it is too small to change a decision.
        """
        return self._compute_logits(encoded, np.float64)

    def predict_logits_float32(self, encoded: EncodedFeatures) -> np.ndarray:
        """Return `predict_logits` computed in float32, for the many calls of Shapley sampling."""
        return self._compute_logits(encoded, np.float32)

    def predict_latent(self, encoded: EncodedFeatures) -> np.ndarray:
        """Return (rows, latent_size). Beside `additive`, the logit depends only on this vector."""
        return np.ascontiguousarray(np.hstack([*self.predict_member_latents(encoded, np.float64)]))

    def _compute_logits(self, encoded: EncodedFeatures, dtype: DTypeLike) -> np.ndarray:
        def compute_batch(batch: slice) -> np.ndarray:
            rows = encoded.take(batch)
            logits = np.einsum("m,mro->ro", self.member_weights, self.predict_outputs(rows, dtype))
            logits = logits.reshape(len(rows), *self.task.output_shape)
            if self.additive is not None:
                logits += self.additive.compute_logits(rows)
            return logits

        logits = np.concatenate(map_chunks(compute_batch, len(encoded), BATCH_SIZE))
        if self.needs_scores:
            logits += self.task.encode_scores(encoded.get_scores())
        return logits

    def to_bundle(self) -> Bundle:
        children = {"decision_rule": self.decision_rule.to_bundle()}
        if self.additive is not None:
            children["additive"] = self.additive.to_bundle()
        if self.surrogate is not None:
            children["surrogate"] = self.surrogate.to_bundle()
        network, rest = super().to_bundle(), Bundle.nest(children, mix=self.member_weights.tolist())
        return Bundle(network.meta | rest.meta, network.arrays | rest.arrays)

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Self:
        network, rule, additive = EnsembleMlp.from_bundle(bundle), DecisionRule(), None
        if "decision_rule" in bundle.meta:  # Formats 1 and 2 have none.
            rule = DecisionRule.from_bundle(bundle.get_child("decision_rule"))
        if "additive" in bundle.meta:
            additive = AdditiveModel.from_bundle(bundle.get_child("additive"), network.encoder)
        surrogate = None
        if "surrogate" in bundle.meta:
            surrogate = cls.from_bundle(bundle.get_child("surrogate"))
        mix = np.array(bundle.meta["mix"])
        return cls(network.encoder, network.config, network.weights, mix, rule, additive, surrogate)
