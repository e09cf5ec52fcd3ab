"""Translate the parameters that a run stores in its model into those of a `FairEstimator`."""

from collections.abc import Mapping
from typing import Any

from evenhand.core.data.schema import Schema
from evenhand.core.parameters.decision import DIRECTIONS
from evenhand.core.parameters.disentanglement import DisentanglementParameters
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.utils.text import make_name_key


def translate_run_parameters(stored: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
    """Return the constructor parameters for `stored`, the result of `select_run_parameters`."""
    data, decision = stored["data"], dict(stored["decision"])
    feature_keys = set(map(make_name_key, schema.names))
    signs = {direction: sign for sign, direction in DIRECTIONS.items()}
    collections = {
        "monotonic_cst": {name: signs[value] for name, value in decision.pop("monotone").items()},
        "reference_groups": stored["targets"]["reference_groups"],
        "types": {n: kind for n, kind in data["types"].items() if make_name_key(n) in feature_keys},
        "keep": [name for name in data["keep"] if make_name_key(name) in feature_keys],
    }
    recipe = stored["disentanglement"].get("recipe", "default")  # Format 3 has none.
    for name, defaults in (
        ("encoding", EncodingParameters().model_dump(mode="json")),
        ("disentanglement", DisentanglementParameters(recipe=recipe).model_dump(mode="json")),
    ):
        collections[name] = {k: v for k, v in stored[name].items() if v != defaults.get(k)}
    return {
        **stored["targets"],
        **decision,
        **{name: values or None for name, values in collections.items()},
        "recipe": recipe,
        "test_size": stored["split"]["test"],
        "validation_size": stored["split"]["validation"],
        "include_sensitive": data["include_sensitive"],
        "min_group_rows": data["min_group_rows"],
        "random_state": stored["seed"],
        "device": stored["device"],
    }
