"""Print docs/api.md from the numpydoc docstrings of the public API. `make docs` runs it."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import evenhand
from evenhand.estimators.alternatives_result import AlternativesResult
from evenhand.estimators.audit_result import AuditResult

INTRODUCTION = """\
# API reference

`make docs` generates this page from the docstrings, and the test suite runs their examples. A
method's example continues that of its class. [Python](python.md) is the guide.

A *table* is a pandas or polars DataFrame, a dict of columns, an array or a list of rows. The
estimators also have scikit-learn's usual methods, such as `get_params` and `set_output`.
[Parameters](parameters.md) lists the keys of the dicts of overrides.
"""

PUBLIC_OBJECTS = [
    *(getattr(evenhand, name) for name in evenhand.__all__),
    AuditResult,
    AlternativesResult,
]
SECTION_HEADER = re.compile(r"^(\w+)\n-+\n", re.MULTILINE)
FIELD = re.compile(r"^(\S+) : (.*)((?:\n {4}.*)*)", re.MULTILINE)


def list_members(public_object: Any) -> list[tuple[str, Any]]:
    """Return the name and value of each public method and property that Evenhand defines."""
    if not inspect.isclass(public_object):
        return []
    return [
        (name, member)
        for name, member in inspect.getmembers(public_object)
        if not name.startswith("_")
        and (getattr(getattr(member, "fget", member), "__module__", "") or "").startswith(
            "evenhand."
        )
    ]


def parse_docstring(documented: Any) -> tuple[str, dict[str, str]]:
    """Return the description, and the text of each section by its title."""
    description, *parts = SECTION_HEADER.split(inspect.cleandoc(documented.__doc__))
    return description.strip(), dict(zip(parts[::2], map(str.strip, parts[1::2]), strict=True))


def format_signature(name: str, documented: Any) -> str:
    """Return the call signature without `self` and annotations, in lines of 100 characters."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(documented).parameters.values()
        if parameter.name != "self"
    ]
    return textwrap.fill(f"{name}{inspect.Signature(parameters)}", 100, subsequent_indent="    ")


def format_docstring(documented: Any) -> Iterator[str]:
    """Yield the Markdown blocks for the docstring of `documented`."""
    description, sections = parse_docstring(documented)
    yield description
    for title, text in sections.items():
        if title == "Examples":
            yield f"```pycon\n{text}\n```"
            continue
        rows = [
            f"| `{name}` | {type_name} | {' '.join(meaning.split())} |"
            for name, type_name, meaning in FIELD.findall(text)
        ]
        yield "\n".join([f"| {title} | Type | Description |", "|---|---|---|", *rows])


def format_page() -> Iterator[str]:
    """Yield the page's Markdown blocks. An inherited method is described at its first class."""
    yield INTRODUCTION.rstrip()
    yield " · ".join(f"[`{o.__name__}`](#{o.__name__.lower()})" for o in PUBLIC_OBJECTS)
    title_by_member: dict[Any, str] = {}
    for public_object in PUBLIC_OBJECTS:
        yield f"## {public_object.__name__}"
        if public_object not in (
            evenhand.InputError,
            evenhand.EvenhandWarning,
            AuditResult,
            AlternativesResult,
        ):
            signature = format_signature(f"evenhand.{public_object.__name__}", public_object)
            yield f"```text\n{signature}\n```"
        yield from format_docstring(public_object)
        links = []
        blocks = []
        for name, member in list_members(public_object):
            key = inspect.unwrap(getattr(member, "__func__", member))
            title = title_by_member.setdefault(key, f"{public_object.__name__}.{name}")
            if not title.startswith(f"{public_object.__name__}."):
                links.append(f"[`{name}`](#{title.lower().replace('.', '')})")
                continue
            blocks.append(f"### {title}")
            if not isinstance(member, property | cached_property):
                blocks.append(f"```text\n{format_signature(name, member)}\n```")
            blocks.extend(format_docstring(member))
        if links:
            yield f"Shared methods: {', '.join(links)}."
        yield from blocks


if __name__ == "__main__":
    print(*format_page(), sep="\n\n")
