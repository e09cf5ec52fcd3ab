"""Apply a saved model to a file, a batch at a time, so that memory does not grow with its rows."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from evenhand.core.columns.column_format import ColumnFormat
from evenhand.core.columns.flags import FlagCounts
from evenhand.core.data.parsing import ParsedTable
from evenhand.core.data.scores import read_scores
from evenhand.core.exceptions import EvenhandWarning, InputError
from evenhand.core.io.atomic import check_output_path
from evenhand.core.io.partitions import Partition, list_partitions
from evenhand.core.io.readers import read_partition
from evenhand.core.io.writers import get_output_extension, write_table
from evenhand.core.parameters.data import ReadingParameters
from evenhand.core.parameters.reconstruction import Recipe
from evenhand.core.persistence.directory import find_model_directory, load_model
from evenhand.core.persistence.saved_model import SavedModel
from evenhand.core.preprocessing.encoder import Encoder
from evenhand.core.scoring.inputs import (
    build_parser,
    complete_schema,
    count_out_of_distribution,
    format_incomplete_rows,
    format_out_of_distribution,
    get_score_columns,
)
from evenhand.core.scoring.outputs import (
    OUTPUT_DECIMALS,
    build_prediction_frame,
    find_undecided_rows,
    make_latent_names,
    predict_rows,
    reconstruct_rows,
    transform_rows,
)
from evenhand.core.scoring.reasons import ReasonLister
from evenhand.core.utils.cluster import use_cluster
from evenhand.core.utils.names import match_names
from evenhand.core.utils.text import format_value_list, make_name_key

BatchOutput = tuple[pd.DataFrame, Counter[str]]  # the rows to write, and counts to sum


class _ScoredBatch(NamedTuple):
    output: pd.DataFrame
    counts: Counter[str]
    out_of_distribution: Counter[str]
    flag_counts: FlagCounts
    column_format: ColumnFormat
    file_name: str


@dataclass
class ScoringSummary:
    """Totals over all batches. `counts` depends on the command, such as changed values."""

    row_count: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    flag_counts: FlagCounts = field(default_factory=FlagCounts)

    def format_incomplete_rows(self, consequence: str) -> str | None:
        return format_incomplete_rows(self.flag_counts, consequence)


@dataclass(frozen=True)
class ScoringJob:
    """A saved model with the table to score and the file to write.

    `table_path` is a file or a directory of Parquet files. With a `scheduler`, each file is a task.
    """

    saved_model: SavedModel
    table_path: Path
    output_path: Path
    reading: ReadingParameters
    scheduler: str | None = None
    allow_out_of_range: bool = False

    @classmethod
    def from_paths(
        cls,
        model_path: Path,
        table_path: Path,
        output_path: Path,
        reading: Mapping[str, Any],
        scheduler: str | None = None,
        allow_out_of_range: bool = False,
    ) -> Self:
        check_output_path(output_path, [table_path])
        get_output_extension(output_path)
        for directory, role in ((find_model_directory(model_path), "model"), (table_path, "table")):
            if output_path.resolve().is_relative_to(directory.resolve()):
                raise InputError(
                    f"{output_path} is inside the {role}'s directory. Choose another output path."
                )
        options = ReadingParameters.from_mapping(reading)
        return cls(
            load_model(model_path), table_path, output_path, options, scheduler, allow_out_of_range
        )

    def run(
        self,
        process_batch: Callable[[pd.DataFrame, ParsedTable], BatchOutput],
        encoder: Encoder,
        keep: Sequence[str] = (),
        keep_format: bool = False,
        other_columns: Sequence[str] = (),
    ) -> ScoringSummary:
        """Write the output of `process_batch` after the `keep` columns, and sum its counts.

        `other_columns` are those that `process_batch` reads besides the features.
        The table is checked as a whole after its last batch, before the output is published.
        """
        schema = complete_schema(self.saved_model.schema, encoder)
        parser, reading = build_parser(schema, encoder), self.reading
        check_ranges, is_directory = not self.allow_out_of_range, self.table_path.is_dir()

        def score_partition(partition: Partition) -> Iterator[_ScoredBatch]:
            for raw in read_partition(partition, [*schema.names, *other_columns, *keep], reading):
                with _prefix_errors(partition.path):
                    parsed = parser.parse(raw, check_ranges=check_ranges)
                output, counts = process_batch(raw, parsed)
                yield _ScoredBatch(
                    _join_kept_columns(raw, keep, output),
                    counts,
                    count_out_of_distribution(encoder, parsed),
                    parsed.flag_counts,
                    ColumnFormat.from_attrs(raw),
                    str(partition.path) if is_directory else "",
                )

        summary, out_of_distribution = ScoringSummary(), Counter[str]()

        def collect_outputs(batches: Iterable[_ScoredBatch]) -> Iterator[pd.DataFrame]:
            column_format = ColumnFormat()
            for batch in batches:
                summary.row_count += len(batch.output)
                summary.counts.update(batch.counts)
                summary.flag_counts.update(batch.flag_counts, batch.file_name)
                out_of_distribution.update(batch.out_of_distribution)
                column_format = batch.column_format
                yield batch.output
            with _prefix_errors(self.table_path):
                parser.check(summary.flag_counts, column_format)

        partitions = list_partitions(self.table_path)
        map_partitions: Any = map
        if self.scheduler:
            from evenhand.core.scoring.workers import map_on_workers as map_partitions
        with use_cluster(self.scheduler):
            outputs = collect_outputs(
                chain.from_iterable(map_partitions(score_partition, partitions))
            )
            write_table(outputs, self.output_path, keep_format)
        if out_of_distribution:
            message = format_out_of_distribution(out_of_distribution, summary.row_count)
            warnings.warn(message, EvenhandWarning, stacklevel=2)
        return summary


def predict_file(
    job: ScoringJob, lister: ReasonLister | None, keep: Sequence[str]
) -> ScoringSummary:
    """Write the predictions. Count the rows that are `favourable`, `predicted` and `unscored`."""
    classifier = job.saved_model.get_component("classifier")
    model = classifier.explainer.model
    score_columns = get_score_columns(job.saved_model)
    classes = job.saved_model.estimator.get("classes", ())

    def predict_batch(raw: pd.DataFrame, parsed: ParsedTable) -> BatchOutput:
        with _prefix_errors(job.table_path):
            scores = read_scores(raw, score_columns, model.task.name) if score_columns else None
        predictions = predict_rows(model, parsed, scores)
        output = build_prediction_frame(model.task, predictions, classes)
        if lister:
            output = output.join(lister.list_reasons(raw, parsed, scores, predictions.decisions))
        is_undecided = find_undecided_rows(parsed, scores)
        return output, Counter(
            favourable=int(output["favourable"].sum()) if "favourable" in output else 0,
            predicted=int(np.count_nonzero(~is_undecided)),
            unscored=int(np.count_nonzero(is_undecided & ~parsed.is_incomplete)),
        )

    summary = job.run(predict_batch, model.encoder, keep, other_columns=score_columns)
    if classifier.caveat:
        warnings.warn(classifier.caveat, EvenhandWarning, stacklevel=2)
    return summary


def encode_file(job: ScoringJob, keep: Sequence[str]) -> tuple[ScoringSummary, float | None]:
    """Write the representation, and also return its certified gap if it has one."""
    representation = job.saved_model.get_component("representation")

    def encode_batch(_: pd.DataFrame, parsed: ParsedTable) -> BatchOutput:
        latents = transform_rows(representation.transform, parsed).round(OUTPUT_DECIMALS)
        return pd.DataFrame(latents, columns=make_latent_names(latents.shape[1])), Counter()

    return job.run(encode_batch, representation.model.encoder, keep), representation.certified_gap


def reconstruct_file(job: ScoringJob, recipe: Recipe | None = None) -> ScoringSummary:
    """Write the table in its own format, and count the changed values by column."""
    reconstruction = job.saved_model.get_component("reconstruction")
    # A `Reconstructor` stores its `recipe`, which may have been set after `fit`.
    recipe = recipe or job.saved_model.estimator.get("settings", {}).get("recipe")
    reconstruction = reconstruction.with_recipe(recipe or reconstruction.recipe)
    encoder = reconstruction.encoder
    schema = complete_schema(job.saved_model.schema, encoder)

    def reconstruct_batch(raw: pd.DataFrame, parsed: ParsedTable) -> BatchOutput:
        reconstructed = reconstruct_rows(reconstruction, schema, raw, parsed)
        return reconstructed.frame, reconstructed.count_changes()

    return job.run(reconstruct_batch, encoder, keep_format=True)


@contextmanager
def _prefix_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _join_kept_columns(
    raw: pd.DataFrame, keep: Sequence[str], output: pd.DataFrame
) -> pd.DataFrame:
    if not keep:
        return output
    kept_names = list(dict.fromkeys(match_names(keep, raw.columns.tolist())))
    output_keys = set(map(make_name_key, output.columns))
    if conflicts := [name for name in kept_names if make_name_key(name) in output_keys]:
        raise InputError(
            f"Cannot keep {format_value_list(conflicts)}, which is also a column of the output. "
            "Rename it in the table."
        )
    return raw[kept_names].reset_index(drop=True).join(output)
