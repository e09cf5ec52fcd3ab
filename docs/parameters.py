"""Prints docs/parameters.md from the parameter classes. `make docs` runs it."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic_core import to_jsonable_python

from evenhand.core.parameters.base import Parameters
from evenhand.core.parameters.run import RunParameters

INTRODUCTION = """\
# Parameters

Set them in a Kedro environment's `parameters.yml`, with `kedro run --params block.name=value`, or
in the file that `evenhand run --config` names. An unknown name or a value out of range is refused
before training. `make docs` generates this page from the classes in `evenhand.core.parameters`."""

BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def describe_values(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return " or ".join(describe_values(option) for option in schema["anyOf"])
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    if "prefixItems" in schema:
        items = schema["prefixItems"]
        return f"list of {len(items)}, each {describe_values(items[0])}"
    if "items" in schema:
        return f"list of {describe_values(schema['items'])}"
    kind = schema.get("type", "object")
    bounds = [f"{sign} {schema[key]:,}" for key, sign in BOUNDS.items() if key in schema]
    kind = {"object": "mapping", "string": "text", "null": "`null`"}.get(kind, kind)
    return f"{kind} {' and '.join(bounds)}".strip()


def describe_block(block: type[Parameters], path: tuple[str, ...] = ()) -> Iterator[str]:
    yield f"\n## `{'.'.join(path)}`\n" if path else "\n## The run\n"
    yield "| Name | Default | Values | Meaning |\n|---|---|---|---|"
    schemas = block.model_json_schema()["properties"]
    inner = {}
    for name, field in block.model_fields.items():
        name = field.alias or name
        if isinstance(field.annotation, type) and issubclass(field.annotation, Parameters):
            inner[name] = field.annotation
            continue
        default = "required"
        if not field.is_required():
            value = to_jsonable_python(field.get_default(call_default_factory=True))
            default = f"`{json.dumps(value)}`"
        meaning = (field.description or "").replace("|", "\\|")
        yield f"| `{name}` | {default} | {describe_values(schemas[name])} | {meaning} |"
    for name, nested in inner.items():
        yield from describe_block(nested, (*path, name))


if __name__ == "__main__":
    print(INTRODUCTION, *describe_block(RunParameters), sep="\n")
