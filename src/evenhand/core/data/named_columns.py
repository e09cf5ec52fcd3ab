"""Check that the columns which a parameter names are features of a dataset."""

from collections.abc import Iterable

from evenhand.core.data.schema import Schema
from evenhand.core.exceptions import InputError
from evenhand.core.utils.text import format_suggestion, format_value_list, make_name_key


def check_monotone_columns(names: Iterable[str], schema: Schema) -> None:
    """Raise InputError unless each of `names` is a number or date feature of `schema`."""
    columns = {make_name_key(column.name): column for column in schema.columns}
    notes = {make_name_key(note.column): note for note in schema.notes}
    for name in names:
        key, subject = make_name_key(name), f"decision.monotone names {name!r}, which is"
        column = columns.get(key)
        if column and column.boolean_spellings:
            false_text, true_text = column.boolean_spellings
            setting = {column.name: "number"}
            raise InputError(
                f"{subject} read as categories. To order it as {false_text} < {true_text}, add "
                f"{setting} to data.types."
            )
        if column and column.kind == "category":
            raise InputError(
                f"{subject} read as categories and so has no order. Give it numbers, or set its "
                "type to number in data.types."
            )
        if column:
            continue
        if key in notes:
            raise InputError(
                f"{subject} not an input of the model: {notes[key].action} ({notes[key].reason}). "
                "Make it an input, or remove it from decision.monotone."
            )
        raise InputError(
            f"{subject} not a column of the table.{format_suggestion(name, schema.names)} The "
            f"model's inputs are {format_value_list(schema.names, 30)}."
        )
