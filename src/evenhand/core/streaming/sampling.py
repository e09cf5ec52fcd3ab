"""Split a large table by person, and draw the weighted sample that a run loads.

A hash of the person decides both, so any later pass finds the same held-out rows.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from evenhand.core.columns.arrays import Categories
from evenhand.core.data.groups import encode_groups, read_sensitive, withhold_unique_values
from evenhand.core.data.identifiers import identify_people
from evenhand.core.data.role_columns import check_role_columns
from evenhand.core.data.roles import Roles
from evenhand.core.data.sample import SampleDescription, SampledGroup, TableSample
from evenhand.core.data.weights import parse_weights
from evenhand.core.exceptions import InputError
from evenhand.core.io import limits
from evenhand.core.io.chunks import ChunkedTable
from evenhand.core.io.readers import concat_batches
from evenhand.core.parameters.data import DataParameters
from evenhand.core.streaming.cells import CellGrid, sum_tables
from evenhand.core.streaming.people import draw_uniforms, hash_people
from evenhand.core.streaming.survey import (
    BatchReader,
    Codebook,
    Survey,
    make_rounders,
    survey_table,
)
from evenhand.core.utils.names import index_by_name_key, match_names, select_column
from evenhand.core.utils.text import clean_text, format_value_list, make_name_key

DEFAULT_SAMPLE_ROWS, DEFAULT_SAMPLE_CELLS = 1_000_000, 50_000_000
# A group is whole up to this fraction of the sample, unless such groups would fill half of it.
WHOLE_GROUP_FRACTION = 0.05
WEIGHT_COLUMN = "(sampling weight)"
_SPLIT_STREAM, _SAMPLE_STREAM = 1, 2


def find_held_out_rows(people: np.ndarray, test_fraction: float, seed: int) -> np.ndarray:
    """Return the mask of the test side, for the result of `hash_people`."""
    return draw_uniforms(people, seed, _SPLIT_STREAM) < test_fraction


def compute_sampling_fractions(group_sizes: np.ndarray, sample_rows: int) -> np.ndarray:
    """Return fractions that sum to `sample_rows` rows: equal, but for a minimum of rows each."""
    minimum = sample_rows * min(WHOLE_GROUP_FRACTION, 0.5 / len(group_sizes))
    floors = (minimum / group_sizes.clip(1)).clip(max=1)
    knots = np.unique([0, *floors, 1])
    totals = [group_sizes @ np.maximum(floors, knot) for knot in knots]
    return np.maximum(floors, np.interp(sample_rows, totals, knots))


def make_batch_reader(preview: pd.DataFrame, data: DataParameters) -> BatchReader:
    cuts = index_by_name_key(data.cut)
    edges = {name: cuts[key] for name in data.sensitive if (key := make_name_key(name)) in cuts}
    return BatchReader(preview.attrs, rounders=make_rounders(preview, edges))


def make_group_codebooks(survey: Survey, data: DataParameters) -> dict[str, Codebook]:
    """Return the codebook of each of `data.sensitive`."""
    codebooks = {}
    categorical = [name for name, kind in data.types.items() if kind == "category"]
    for name in data.sensitive:
        excerpt = survey.excerpts[name]
        frame = read_sensitive(
            excerpt.column.to_frame(), [name], data.cut, data.merge, categorical_columns=categorical
        )
        codebooks[name] = excerpt.make_codebook(Categories.from_pandas(frame.iloc[:, 0]))
    return codebooks


def read_sampled_roles(
    table: ChunkedTable,
    test_table: pd.DataFrame | None,
    data: DataParameters,
    test_fraction: float,
    seed: int,
    sample_rows: int | None,
) -> Roles:
    """Return the roles of a sample, in which a row's weight is divided by its probability.

    Without `test_table`, the test rows are the sample's share of the held-out rows.
    """
    if test_table is not None:
        test_fraction = 0
    elif not test_fraction:
        raise InputError("A run needs test rows. Set split.test above 0, or give a test table.")
    preview = table.read_preview()
    check_role_columns(preview, data)
    sample_rows = sample_rows or min(DEFAULT_SAMPLE_ROWS, DEFAULT_SAMPLE_CELLS // preview.shape[1])
    limits.check_size(min(sample_rows, table.row_count), preview.shape[1])
    key_columns, is_repeated, id_column = _find_key_columns(preview, data)
    reader = make_batch_reader(preview, data)
    survey = survey_table(table, reader, data.sensitive, key_columns=key_columns)
    is_repeated |= survey.has_repeated_people
    if is_repeated and test_fraction * table.row_count > limits.MAX_ROWS:
        raise InputError(
            f"People have several rows (by {format_value_list(key_columns, 4)}), so the intervals "
            f"need the held-out predictions in memory, and the limit is {limits.MAX_ROWS:,} rows. "
            f"Set split.test to {np.floor(1000 * limits.MAX_ROWS / table.row_count) / 1000:g}."
        )
    strata = _Strata(reader, make_group_codebooks(survey, data))
    fractions, groups, row_count = _allocate_rows(table, strata, preview, sample_rows)
    weight = select_column(preview, data.weight).name if data.weight else WEIGHT_COLUMN
    sampler = _Sampler(
        strata, fractions, key_columns, test_fraction, seed, str(weight), set(preview)
    )
    training_parts, test_parts, held_out_counts = zip(
        *table.map_chunks(sampler.sample_chunk), strict=True
    )
    training_table = concat_batches(training_parts)
    if test_table is None:
        test_table = concat_batches(test_parts)
    elif not data.weight:
        test_table = test_table.assign(**{WEIGHT_COLUMN: 1.0})
    del training_parts, test_parts
    sample_data = data.replace(weight=weight, id=id_column if is_repeated else data.id)
    roles = Roles.from_table(training_table, test_table, sample_data)
    description = SampleDescription(
        table_rows=row_count,
        training_rows=len(training_table),
        test_rows=len(test_table),
        held_out_rows=sum(held_out_counts),
        groups=groups,
    )
    sample = TableSample(
        description=description,
        path=str(table.path.absolute()),
        data=data,
        seed=seed,
        test_fraction=test_fraction,
        key_columns=key_columns,
        has_repeated_people=is_repeated,
    )
    return replace(roles, metadata=roles.metadata.model_copy(update={"sample": sample}))


def _find_key_columns(
    preview: pd.DataFrame, data: DataParameters
) -> tuple[list[str], bool, str | None]:
    """Return the columns that identify people, whether any repeats, and the one identifier."""
    columns = preview.columns.tolist()
    role_names = [*data.required_columns, *data.score, *filter(None, [data.weight])]
    people = identify_people(
        preview.drop(columns=match_names(role_names, columns)),
        preview[match_names(data.sensitive, columns)],
        match_names([*data.keep, *data.types], columns),
        select_column(preview, data.id).name if data.id else None,
    )
    key_columns = list(map(clean_text, people.key_columns))
    is_identifier = not people.is_quasi_identifier and set(people.key_columns) & set(
        people.identifier_columns
    )
    return key_columns, people.entities is not None, key_columns[0] if is_identifier else None


@dataclass(frozen=True)
class _Strata:
    """The combinations of the sensitive columns' values, with the unknown ones."""

    reader: BatchReader
    codebooks: Mapping[str, Codebook]

    @property
    def grid(self) -> CellGrid:
        return CellGrid([len(codebook.categories) for codebook in self.codebooks.values()])

    def encode(self, batch: pd.DataFrame) -> list[np.ndarray]:
        return self.reader.encode_columns(batch, self.codebooks)

    def count_chunk(self, batches: Iterator[pd.DataFrame]) -> pd.DataFrame:
        return sum_tables(self.grid.count_rows(self.encode(batch), [], None) for batch in batches)


def _allocate_rows(
    table: ChunkedTable, strata: _Strata, preview: pd.DataFrame, sample_rows: int
) -> tuple[pd.Series, list[SampledGroup], int]:
    """Return the sampling fractions by `CellGrid.make_keys`, the groups under 1, and all rows."""
    names = list(strata.codebooks)
    cells = strata.grid.decode_cells(sum_tables(table.map_chunks(strata.count_chunk, names, names)))
    labels = list(map(clean_text, match_names(names, preview.columns.tolist())))
    columns = zip(labels, strata.codebooks.values(), cells.codes, strict=True)
    sensitive = pd.DataFrame({label: codebook.decode(codes) for label, codebook, codes in columns})
    codes, keys = encode_groups(withhold_unique_values(sensitive, cells.frequencies))
    # The rows of unknown group, with code -1, are one more stratum.
    sizes = np.bincount(codes % (len(keys) + 1), cells.weights, len(keys) + 1)
    fractions = compute_sampling_fractions(sizes, sample_rows)
    groups = [
        SampledGroup(group=dict(zip(labels, key, strict=True)), rows=size, fraction=fraction)
        for key, size, fraction in zip(keys, sizes, fractions, strict=False)
        if fraction < 1
    ]
    return pd.Series(fractions[codes], strata.grid.make_keys(cells.codes)), groups, int(sizes.sum())


@dataclass(frozen=True)
class _Sampler:
    strata: _Strata
    fractions: pd.Series
    key_columns: Sequence[str]
    test_fraction: float
    seed: int
    weight_column: str
    columns: set[str]

    def sample_chunk(
        self, batches: Iterator[pd.DataFrame]
    ) -> tuple[pd.DataFrame, pd.DataFrame, int]:
        """Return the sampled rows of each side, and the number of all held-out rows."""
        training, test, counts = zip(*map(self._sample_batch, batches), strict=True)
        return concat_batches(training), concat_batches(test), sum(counts)

    def _sample_batch(self, batch: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, int]:
        if names := sorted(self.columns ^ set(batch)):
            raise InputError(
                f"Only some files have the column {format_value_list(names)}. All files of a "
                "table need the same columns."
            )
        people = hash_people(batch, self.key_columns)
        keys = self.strata.grid.make_keys(self.strata.encode(batch))
        fractions = self.fractions.reindex(keys).to_numpy()
        is_sampled = draw_uniforms(people, self.seed, _SAMPLE_STREAM) < fractions
        is_held_out = find_held_out_rows(people, self.test_fraction, self.seed)
        rows, weights = batch[is_sampled], 1 / fractions[is_sampled]
        rows.attrs = dict(self.strata.reader.attrs)
        if self.weight_column in rows:
            weights *= parse_weights(rows[self.weight_column])
        rows[self.weight_column] = weights
        is_test = is_held_out[is_sampled]
        return rows[~is_test], rows[is_test], int(is_held_out.sum())
