"""The schema: which columns are features, their types, and how a table is parsed into them."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Literal, Self

import pandas as pd
from pydantic import BaseModel, ConfigDict

from evenhand.core.columns.arrays import Features
from evenhand.core.data.column_schema import Column as Column
from evenhand.core.data.column_schema import infer_column
from evenhand.core.data.missingness import compute_expected_missing_count, find_missing_values
from evenhand.core.data.parsing import TableParser
from evenhand.core.data.rewriting import rewrite_column
from evenhand.core.exceptions import InputError
from evenhand.core.io.limits import check_size
from evenhand.core.parameters.data import ColumnType
from evenhand.core.utils.names import check_distinct_names, index_by_name_key, match_names
from evenhand.core.utils.text import clean_text, make_name_key

NoteAction = Literal["used", "flagged", "left out", "label", "sensitive", "weight", "score"]

_TYPE_DESCRIPTIONS = {
    "number": "number",
    "category": "category",
    "date": "date, as days since 1970",
}


class Note(BaseModel):
    """The action taken on a column, and its reason. A flagged column is used."""

    model_config = ConfigDict(frozen=True)

    column: str
    action: NoteAction
    reason: str

    def __str__(self) -> str:
        return f"{self.column}: {self.action} ({self.reason})"


class Schema(BaseModel):
    """The features in order, and a note on every column of the table. It stores no row."""

    model_config = ConfigDict(frozen=True)

    columns: list[Column]
    notes: list[Note] = []
    ordinary_missing_count: int = 0  # the stored key of `compute_expected_missing_count`

    @classmethod
    def from_inferred(cls, features: Sequence[tuple[Column, Note]]) -> Self:
        """Return the schema of these results of `infer_feature`."""
        schema = cls(columns=[column for column, _ in features])
        return schema.annotate(note for _, note in features)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def apply(self, table: pd.DataFrame) -> Features:
        """Parse the features by name. Other columns, the column order and the index are ignored."""
        return TableParser(self.columns).read(table).features

    def read_test_table(
        self, table: pd.DataFrame, training_features: Features, *, allow_out_of_range: bool = False
    ) -> Features:
        """Like `apply`, but also reject a column that is mostly outside its training range."""
        parser = TableParser.from_features(self.columns, training_features)
        return parser.read(table, check_ranges=not allow_out_of_range).features

    def record_missingness(self, training_features: Features) -> Self:
        """Store how many missing values per row are expected. Call it after the last `annotate`."""
        masks = [find_missing_values(training_features.columns[name]) for name in self.names]
        return self.model_copy(
            update={"ordinary_missing_count": compute_expected_missing_count(masks)}
        )

    def rewrite(self, table: pd.DataFrame, before: Features, after: Features) -> pd.DataFrame:
        """Return `table` with the values that differ between `before` and `after` replaced."""
        rewritten = table.copy()
        labels = match_names(self.names, table.columns.tolist())
        for column, label in zip(self.columns, labels, strict=True):
            old, new = before.columns[column.name], after.columns[column.name]
            rewritten[label] = rewrite_column(table[label], old, new, column)
        return rewritten

    def annotate(self, notes: Iterable[Note]) -> Self:
        """Add or replace notes, and remove the features that they leave out."""
        merged = {note.column: note for note in (*self.notes, *notes)}
        excluded = {name: note for name, note in merged.items() if note.action == "left out"}
        columns = [column for column in self.columns if column.name not in excluded]
        if not columns:
            reasons = "".join(f" {note}." for note in list(excluded.values())[:10])
            raise InputError(
                f"No column is left to learn from.{reasons} Add features to the table, "
                "or keep a column by giving its type under `data.types`."
            )
        return self.model_copy(update={"columns": columns, "notes": list(merged.values())})


def infer_schema(
    frame: pd.DataFrame,
    types: Mapping[str, ColumnType] | None = None,
    *,
    keep_all: bool = False,
) -> Schema:
    """Infer the type of each column of `frame`, and leave out the columns with no usable values.

    A column named in `types` has that type and is kept. With `keep_all`, every column is kept.
    """
    stated_types = resolve_stated_types(frame, types or {})
    return Schema.from_inferred(
        [infer_feature(values, stated_types[name], keep=keep_all) for name, values in frame.items()]
    )


def resolve_stated_types(
    frame: pd.DataFrame, types: Mapping[str, ColumnType]
) -> dict[Hashable, ColumnType | None]:
    """Validate `frame` and `types`, and return each column's stated type, or None."""
    check_size(*frame.shape)
    check_distinct_names(frame.columns)
    match_names(types, frame.columns.tolist())
    if not len(frame):
        raise InputError("The table has no rows.")
    for name, stated_type in types.items():
        if stated_type not in _TYPE_DESCRIPTIONS:
            raise InputError(
                f"The type of {clean_text(name)!r} is {stated_type!r}. "
                "Use number, date or category."
            )
    types_by_key = index_by_name_key(dict(types))
    return {name: types_by_key.get(make_name_key(name)) for name in frame.columns}


def infer_feature(
    values: pd.Series, stated_type: ColumnType | None, *, keep: bool = False
) -> tuple[Column, Note]:
    """Return the schema entry and the note of one column. `stated_type` implies `keep`."""
    column, profile = infer_column(values, stated_type)
    if profile.drop_reason and not (stated_type or keep):
        return column, Note(column=column.name, action="left out", reason=profile.drop_reason)
    if profile.warning:
        return column, Note(column=column.name, action="flagged", reason=profile.warning)
    return column, Note(column=column.name, action="used", reason=_TYPE_DESCRIPTIONS[column.kind])
