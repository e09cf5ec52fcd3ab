"""The storage form of every fitted object: JSON metadata and named arrays, never pickle."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import numpy as np


@dataclass(frozen=True)
class Bundle:
    """A serialised object. `meta` is strict JSON; `arrays` are written with safetensors."""

    meta: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def nest(cls, children: Mapping[str, "Bundle"], /, **meta: Any) -> "Bundle":
        """Return a bundle that holds `meta` and the named `children`."""
        return cls(
            meta | {name: child.meta for name, child in children.items()},
            {
                f"{name}/{key}": array
                for name, child in children.items()
                for key, array in child.arrays.items()
            },
        )

    def get_child(self, name: str) -> "Bundle":
        """Return the bundle that `nest` stored under `name`."""
        prefix = f"{name}/"
        return Bundle(
            self.meta[name],
            {k.removeprefix(prefix): v for k, v in self.arrays.items() if k.startswith(prefix)},
        )


class Storable(Protocol):
    """An object that converts to and from a `Bundle`, declaring its stored keys explicitly."""

    def to_bundle(self) -> Bundle: ...

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Self: ...
