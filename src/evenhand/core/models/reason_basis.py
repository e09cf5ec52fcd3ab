"""What the reasons for a decision need from the training rows."""

from dataclasses import dataclass
from typing import Self

from evenhand.core.preprocessing.encoder import EncodedFeatures
from evenhand.core.utils.bundle import Bundle


@dataclass(frozen=True)
class ReasonBasis:
    """Sets of related columns, and synthetic rows like the highest-scoring training rows."""

    related_columns: list[list[str]]
    reference: EncodedFeatures

    def to_bundle(self) -> Bundle:
        return Bundle({"related_columns": self.related_columns}, self.reference.to_bundle().arrays)

    @classmethod
    def from_parent(cls, bundle: Bundle) -> Self | None:
        """Return the basis that is a child of `bundle`. Formats 1 to 3 have none."""
        if "reason_basis" not in bundle.meta:
            return None
        child = bundle.get_child("reason_basis")
        return cls(child.meta["related_columns"], EncodedFeatures.from_bundle(child))


def nest_reason_basis(basis: ReasonBasis | None) -> dict[str, Bundle]:
    """Return the children of a bundle from which `ReasonBasis.from_parent` reads `basis`."""
    return {} if basis is None else {"reason_basis": basis.to_bundle()}
