"""Bring the constructor parameters that an older format stores up to date."""

from typing import Any

from evenhand.core.parameters.upgrades import (
    REMOVED_DISENTANGLEMENT_PARAMETERS,
    SCALAR_DISENTANGLEMENT_PARAMETERS,
)


def migrate_estimator_metadata(stored: dict[str, Any], format_version: int) -> dict[str, Any]:
    """Return the `estimator` object of evenhand.json with settings that `fit` accepts."""
    overrides = stored.get("settings", {}).get("disentanglement")
    if format_version >= 3 or not overrides:
        return stored
    migrated = {
        name: value[0]
        if name in SCALAR_DISENTANGLEMENT_PARAMETERS and isinstance(value, list)
        else value
        for name, value in overrides.items()
        if name not in REMOVED_DISENTANGLEMENT_PARAMETERS
    }
    return stored | {"settings": stored["settings"] | {"disentanglement": migrated}}
