"""The value of the `cross_validation` catalog entry."""

from dataclasses import dataclass
from typing import Self

from evenhand.core.evaluation.cross_validation import CrossValidation
from evenhand.core.utils.bundle import Bundle


@dataclass(frozen=True)
class OptionalCrossValidation:
    """A `CrossValidation` or None, which Kedro cannot save."""

    value: CrossValidation | None

    def to_bundle(self) -> Bundle:
        return Bundle.nest({} if self.value is None else {"value": self.value.to_bundle()})

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Self:
        if "value" not in bundle.meta:
            return cls(None)
        return cls(CrossValidation.from_bundle(bundle.get_child("value")))
