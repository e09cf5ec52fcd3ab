"""The translation of parameter names to command-line options."""

import pytest

from evenhand.commands.messages import translate_parameter_names
from evenhand.commands.run import run


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Bin it with data.cut age=40.", "Bin it with --cut age=40."),
        ("Set `data.id`.", "Set --id."),
        ("Set data.decimal=, or data.sheet.", "Set --decimal , or --sheet."),
        ("Set data.day_first.", "Set --day-first or --month-first."),
        ("Set data.day_first=false.", "Set --month-first."),
        ("Set data.allow_out_of_range=true.", "Set --allow-out-of-range."),
        ("Raise targets.max_parity_gap.", "Raise --max-parity-gap."),
    ],
)
def test_parameter_name_becomes_option(message, expected):
    assert translate_parameter_names(message, run) == expected


@pytest.mark.parametrize(
    "message",
    ["data.merge", "data.label in --config", "data.id.csv", "in/data.keep", "column 'data.id'"],
)
def test_name_without_option_is_unchanged(message):
    assert translate_parameter_names(message, run) == message
