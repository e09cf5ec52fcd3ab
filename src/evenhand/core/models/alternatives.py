"""The fitted models that are compared with an existing model."""

from dataclasses import dataclass, field, replace
from typing import Literal, TypedDict

from evenhand.core.columns.arrays import Features
from evenhand.core.data.schema import Note
from evenhand.core.models.classifier import FairModel
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.preprocessing.encoder import Encoder

type AlternativeKind = Literal["existing", "corrected", "retrained", "without_proxy"]


class ScoreCheck(TypedDict):
    """The existing score against a model of the columns, both on the non-test rows."""

    measure: str  # "auc", "accuracy" or "r2"
    score: float
    columns: float  # out of fold
    suspected_in_sample: bool


@dataclass(frozen=True)
class Alternative:
    """The selected candidate of `model`. `name` is a valid directory name."""

    name: str
    kind: AlternativeKind
    model: FairModel
    is_fitted_to_targets: bool = False
    goal_ratio: float | None = None  # the out-of-fold impact ratio for which it was selected
    dropped_column: str | None = None


@dataclass(frozen=True)
class AlternativeSearch:
    """The results of the search's fits. `alternatives` is empty, or starts with the existing model.

    All fields have their defaults if there is no existing model.
    """

    score_check: ScoreCheck | None = None
    selection_rate: float | None = None
    alternatives: list[Alternative] = field(default_factory=list)
    skipped_reason: str | None = None


def select_inputs(rows: EncodedDataset, encoder: Encoder, *, has_scores: bool) -> EncodedDataset:
    """Return `rows` with only the columns of `encoder`, and without scores unless `has_scores`."""
    if has_scores:
        return rows
    dataset, metadata = rows.dataset, rows.dataset.metadata
    schema = metadata.schema_.annotate(
        Note(column=name, action="left out", reason="a proxy for the group")
        for name in metadata.schema_.names
        if name not in encoder.names
    )
    dataset = replace(
        dataset,
        features=Features({name: dataset.features.columns[name] for name in encoder.names}),
        metadata=metadata.model_copy(update={"schema_": schema, "score_columns": []}),
        scores=None,
    )
    return EncodedDataset(dataset, encoder.encode(dataset.features))
