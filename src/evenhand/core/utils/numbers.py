"""The formatting of numbers in the label's unit, which can have any magnitude."""

import math

SIGNIFICANT_DIGIT_COUNT = 3


def count_decimals(scale: float) -> int:
    """Return the decimal places that show three significant digits of `scale`."""
    if not scale or not math.isfinite(scale):
        return 0
    return max(0, SIGNIFICANT_DIGIT_COUNT - 1 - math.floor(math.log10(abs(scale))))


def format_quantity(value: float, scale: float | None = None) -> str:
    """Return `value` with the decimal places of `scale`, or by default its own."""
    return f"{value:z,.{count_decimals(scale or value)}f}"
