"""The formatting of numbers, lists and option names in sentences."""

MAX_LISTED_ITEMS = 10


def format_percent(fraction: float) -> str:
    return f"{fraction:.1%}"


def format_people_count(count: int) -> str:
    return "1 person" if count == 1 else f"{count:,} people"


def format_list(items: list[str]) -> str:
    """Return `items` as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_truncated_list(items: list[str], max_count: int = MAX_LISTED_ITEMS) -> str:
    """Return the first `max_count` of `items`, and the number omitted."""
    omitted_count = len(items) - max_count
    if omitted_count > 0:
        items = [*items[:max_count], f"{omitted_count:,} more"]
    return format_list(items)


def format_option(parameter: str, value: object = "") -> str:
    """Return a dotted `parameter` as its command-line option with `value`, and by its own name."""
    option = "--" + parameter.rpartition(".")[2].replace("_", "-")
    return f"{option} {value}".rstrip() + f" ({parameter})"
