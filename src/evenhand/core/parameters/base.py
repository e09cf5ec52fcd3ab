"""The base class of all parameter blocks."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from evenhand.core.exceptions import ParameterError, TaskError
from evenhand.core.parameters.upgrades import find_upgrade_step


class Parameters(BaseModel):
    """A frozen block of parameters that rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`. Raise ParameterError that names each invalid one."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            for details in error.errors():
                if isinstance(cause := details.get("ctx", {}).get("error"), TaskError):
                    raise cause from None
            messages = map(cls._format_error, error.errors())
            raise ParameterError("Bad parameter. " + "; ".join(messages)) from None

    @classmethod
    def _format_error(cls, details: ErrorDetails) -> str:
        dotted_name = ".".join(map(str, details["loc"])) or "parameters"
        *block_names, name = [*map(str, details["loc"])] or [""]
        block = cls._find_block(block_names)
        if block and (step := find_upgrade_step(block.__name__, name, details["input"])):
            return f"{dotted_name}: {step}"
        if details["type"] != "extra_forbidden":
            return f"{dotted_name}: {details['msg'].removeprefix('Value error, ')}"
        matches = get_close_matches(name, block.model_fields if block else [], n=1)
        suggestion = f" (did you mean {matches[0]}?)" if matches else ""
        return f"{dotted_name}: there is no such parameter{suggestion}"

    @classmethod
    def _find_block(cls, names: Sequence[str]) -> "type[Parameters] | None":
        """Return the class of the block at the path `names`, or None if there is none."""
        if not names:
            return cls
        block = getattr(cls.model_fields.get(names[0]), "annotation", None)
        is_block = isinstance(block, type) and issubclass(block, Parameters)
        return block._find_block(names[1:]) if block and is_block else None

    @classmethod
    def has_parameter(cls, dotted_name: str) -> bool:
        """Return whether `dotted_name` is a field, or a key inside a field that is not a block."""
        name, _, child_name = dotted_name.partition(".")
        if name not in cls.model_fields:
            return False
        if child_name and (block := cls._find_block([name])):
            return block.has_parameter(child_name)
        return True

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with `changes` applied."""
        return self.from_mapping(dict(self) | changes)
