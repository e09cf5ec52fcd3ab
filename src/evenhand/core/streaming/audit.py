"""The audit of a file or a directory: in memory if it is small, and otherwise from its cells."""

import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from evenhand.core.columns.arrays import Categories
from evenhand.core.columns.column_format import read_unit
from evenhand.core.columns.values import read_categories
from evenhand.core.data.bins import read_cut_values
from evenhand.core.data.labels import read_labels
from evenhand.core.data.periods import Periods, has_dates, read_periods
from evenhand.core.evaluation import audit_columns
from evenhand.core.evaluation.results import AuditMetrics
from evenhand.core.evaluation.table_audit import (
    RowRoles,
    audit_table,
    check_audit,
    identify_audited_people,
    read_groups,
)
from evenhand.core.exceptions import EvenhandWarning, InputError
from evenhand.core.io import limits
from evenhand.core.io.chunks import ChunkedTable
from evenhand.core.io.readers import read_table
from evenhand.core.parameters.audit import AuditParameters
from evenhand.core.parameters.targets import Targets
from evenhand.core.streaming.cells import (
    MIN_BIN_COUNT,
    CellGrid,
    NotStreamableError,
    choose_bin_count,
    choose_edges,
    sum_tables,
)
from evenhand.core.streaming.medians import find_middle_values
from evenhand.core.streaming.survey import (
    MAX_UNROUNDED_VALUES,
    BatchReader,
    Codebook,
    Excerpt,
    Survey,
    make_rounders,
    round_to_days,
    survey_table,
)
from evenhand.core.utils.cluster import has_cluster
from evenhand.core.utils.names import select_column
from evenhand.core.utils.text import clean_text, format_value_list, make_name_key

MAX_LOADED_ROWS, MAX_LOADED_CELLS = 1_000_000, 20_000_000


def audit_file(
    table: ChunkedTable, parameters: AuditParameters, targets: Targets, digests: Mapping[str, str]
) -> AuditMetrics:
    """Return metrics.json. A table that cannot stream is loaded, if it is within the limits."""
    if needs_streaming(table):
        try:
            return stream_audit(table, parameters, targets, digests)
        except NotStreamableError as error:
            if table.is_over_limit():
                raise InputError(
                    f"The audit cannot stream this table, because {error}, and it cannot load over "
                    f"{limits.MAX_ROWS:,} rows or {limits.MAX_CELLS:,} cells. Audit a random "
                    "sample of the people, each with all their rows."
                ) from None
            message = f"The audit loads the whole table on this machine, because {error}."
            warnings.warn(message, EvenhandWarning, stacklevel=2)
    frame = read_table(table.path, table.required_columns, parameters)
    return audit_table(frame, parameters, targets, digests)


def needs_streaming(table: ChunkedTable) -> bool:
    if not table.row_count or table.row_count * limits.MAX_COLUMNS <= MAX_LOADED_CELLS:
        return bool(table.row_count) and has_cluster()
    cell_count = table.row_count * len(table.columns)
    return has_cluster() or table.row_count > MAX_LOADED_ROWS or cell_count > MAX_LOADED_CELLS


def stream_audit(
    table: ChunkedTable, parameters: AuditParameters, targets: Targets, digests: Mapping[str, str]
) -> AuditMetrics:
    """Return `audit_table` of the cells of `table`. Raise NotStreamableError if they cannot do."""
    given_parameters, parameters = parameters, audit_columns.derive_decision(parameters)
    preview = table.read_preview()
    check_audit(preview, parameters, targets)
    key_columns = _check_streamable(preview, parameters)
    outcome_columns, numeric_columns = _list_outcome_columns(preview, parameters)
    reader = _make_reader(preview, parameters, numeric_columns)
    sensitive_columns = [_resolve_name(preview, name) for name in parameters.sensitive]
    period_columns = [_resolve_name(preview, name) for name in filter(None, [parameters.period])]
    categorical_columns = [*sensitive_columns, *period_columns, *outcome_columns]
    survey = survey_table(table, reader, categorical_columns, numeric_columns, key_columns)
    if survey.has_repeated_people:
        raise _make_repetition_error(key_columns)

    codebooks, medians, periods = {}, dict[str, float](), None
    for name in sensitive_columns:
        codebooks[name], column_medians = _read_sensitive(survey.excerpts[name], parameters)
        medians |= column_medians
    for name in period_columns:
        periods = _read_periods(survey.excerpts[name], preview[name], parameters)
        codebooks[name] = survey.excerpts[name].make_codebook(
            Categories(periods.codes, periods.names)
        )
    for name in outcome_columns:
        codebooks[name] = _read_outcomes(survey.excerpts[name], parameters)
    code_counts = [len(codebook.categories) for codebook in codebooks.values()]
    edges = _choose_edges(table, reader, survey, parameters, math.prod(code_counts))
    reducer = _Reducer(
        reader,
        codebooks,
        numeric_columns,
        parameters.task == "regression",
        CellGrid(code_counts, edges),
    )
    columns = [*codebooks, *numeric_columns, *filter(None, [reader.weight])]
    sums = sum_tables(table.map_chunks(reducer.count_chunk, columns, categorical_columns))
    cells = reducer.grid.decode_cells(sums)

    codes, numbers = dict(zip(codebooks, cells.codes, strict=True)), cells.numbers
    if reducer.has_errors and len(numbers) > 1:
        labels = survey.samples[numeric_columns[1]]
        is_constant = labels.nunique() == 1  # The bins would give it a variance.
        numbers[1] = numbers[1] * 0 + labels.max() if is_constant else numbers[0] - numbers[1]
    frame = pd.DataFrame(
        {name: codebooks[name].decode(codes[name]) for name in codebooks}
        | dict(zip(numeric_columns, numbers, strict=True))
    )
    frame.attrs = preview.attrs
    if periods:
        periods = replace(periods, codes=codes[period_columns[0]])
    is_percent = audit_columns.has_percent_score(preview, parameters)
    roles = RowRoles(
        frame[sensitive_columns],
        periods,
        cells.weights,
        cells.frequencies,
        None,
        medians,
        is_percent,
    )
    metrics = audit_table(frame, given_parameters, targets, digests, roles)
    metrics["study"]["score_resolution"] = cells.resolution
    return metrics


@dataclass(frozen=True)
class _Reducer:
    """With `has_errors`, a second number is binned as its difference from the first."""

    reader: BatchReader
    codebooks: Mapping[str, Codebook]
    numeric_columns: list[str]
    has_errors: bool
    grid: CellGrid

    def count_chunk(self, batches: Iterator[pd.DataFrame]) -> pd.DataFrame:
        return sum_tables(map(self._count_batch, batches))

    def _count_batch(self, batch: pd.DataFrame) -> pd.DataFrame:
        reader = self.reader
        codes = reader.encode_columns(batch, self.codebooks)
        numbers = [reader.read_numbers(batch, name) for name in self.numeric_columns]
        if self.has_errors:
            numbers[1:] = [numbers[0] - labels for labels in numbers[1:]]
        return self.grid.count_rows(codes, numbers, reader.read_weights(batch))


def _resolve_name(preview: pd.DataFrame, name: str) -> str:
    return clean_text(select_column(preview, name).name)


def _check_streamable(preview: pd.DataFrame, parameters: AuditParameters) -> list[str]:
    """Return the columns that identify people, who do not repeat in `preview`."""
    if parameters.group_probability:
        raise NotStreamableError("data.group_probability needs each row's probabilities")
    if parameters.task == "multiclass" and parameters.score:
        raise NotStreamableError("a multiclass data.score needs each row's probabilities")
    sensitive = pd.DataFrame({name: select_column(preview, name) for name in parameters.sensitive})
    people = identify_audited_people(preview, sensitive, parameters)
    key_columns = list(map(clean_text, people.key_columns))
    if people.entities is not None:
        raise _make_repetition_error(key_columns)
    return key_columns


def _make_repetition_error(key_columns: list[str]) -> NotStreamableError:
    return NotStreamableError(
        f"people have several rows (by {format_value_list(key_columns, 4)}), which the intervals "
        "must allow for"
    )


def _list_outcome_columns(
    preview: pd.DataFrame, parameters: AuditParameters
) -> tuple[list[str], list[str]]:
    """Return the decision, label and score columns: those of categories, and those of numbers."""
    outcomes = [_resolve_name(preview, n) for n in (parameters.decision, parameters.label) if n]
    scores = [_resolve_name(preview, name) for name in parameters.score]
    cuts = {_resolve_name(preview, name): cut for name, cut in parameters.cut.items()}
    categorical = [n for n in outcomes if n not in cuts and parameters.task != "regression"]
    for name in outcomes:
        if isinstance(edges := cuts.get(name), list):
            read_cut_values(preview[name], edges)
    return categorical, [n for n in dict.fromkeys([*scores, *outcomes]) if n not in categorical]


def _make_reader(
    preview: pd.DataFrame, parameters: AuditParameters, numeric_columns: list[str]
) -> BatchReader:
    keys = set(map(make_name_key, parameters.sensitive))
    edges = audit_columns.select_edges(parameters)
    cuts = {_resolve_name(preview, n): cut for n, cut in edges.items() if make_name_key(n) in keys}
    rounders = make_rounders(preview, cuts)
    if parameters.period:
        column = preview[name := _resolve_name(preview, parameters.period)]
        has_times = column.dtype.kind == "M" or column.nunique() > MAX_UNROUNDED_VALUES
        if has_times and has_dates(column):
            rounders[name] = round_to_days
    unit_by_column = {name: read_unit(select_column(preview, name)) for name in numeric_columns}
    return BatchReader(preview.attrs, parameters.weight, rounders, unit_by_column)


def _read_sensitive(
    excerpt: Excerpt, parameters: AuditParameters
) -> tuple[Codebook, dict[str, float]]:
    frame = excerpt.column.to_frame()
    groups, medians = read_groups(frame, parameters.replace(sensitive=[*frame]), excerpt.weights)
    return excerpt.make_codebook(Categories.from_pandas(groups.iloc[:, 0])), medians


def _read_periods(excerpt: Excerpt, preview: pd.Series, parameters: AuditParameters) -> Periods:
    column, dtype = excerpt.column, preview.dtype
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        column = column.astype(dtype) if column.isin(dtype.categories).all() else column
    return read_periods(column, parameters.period_unit)


def _read_outcomes(excerpt: Excerpt, parameters: AuditParameters) -> Codebook:
    """Return the column's spellings, after checking that the favourable values occur."""
    column = excerpt.column
    if parameters.task == "binary":
        if make_name_key(column.name) == make_name_key(parameters.decision):
            read_labels(column, parameters.favourable)
        else:
            audit_columns.read_true_labels(column.to_frame(), parameters)
    return excerpt.make_codebook(read_categories(column))


def _choose_edges(
    table: ChunkedTable,
    reader: BatchReader,
    survey: Survey,
    parameters: AuditParameters,
    combination_count: int,
) -> list[np.ndarray]:
    """Return each numeric column's bins. No bin spans a cut, the median, or 0, 1 or 100."""
    samples = {str(name): column.to_numpy() for name, column in survey.samples.items()}
    if parameters.task == "regression":
        predictions, *labels = samples.values()
        bin_count = choose_bin_count(combination_count * MIN_BIN_COUNT ** len(labels) // 2)
        errors = [choose_edges(predictions - each, 2 * MIN_BIN_COUNT) for each in labels]
        return [choose_edges(predictions, bin_count), *errors]
    cuts = {make_name_key(name): cut for name, cut in parameters.cut.items()}
    score_keys, edges = set(map(make_name_key, parameters.score)), []
    for name, sample in samples.items():
        cut, is_score = cuts.get(make_name_key(name)), make_name_key(name) in score_keys
        exact_values = [0.0, 1.0, 100.0] * is_score + (cut if isinstance(cut, list) else [])
        if is_score or cut == "median":
            exact_values += find_middle_values(table, reader, name, sample)
        bin_count = choose_bin_count(combination_count * 2 ** (len(samples) - 1)) if is_score else 2
        edges.append(choose_edges(sample, bin_count, exact_values))
    return edges
