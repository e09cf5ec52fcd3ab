"""Errors and warnings as a caller of the Python interface sees them."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from inspect import currentframe
from itertools import takewhile
from traceback import walk_stack

from evenhand.core.exceptions import EvenhandWarning, InputError
from evenhand.core.parameters.decision import DecisionParameters
from evenhand.core.parameters.targets import Targets

ARGUMENT_BY_PARAMETER = {
    "data.favourable": "pos_label",
    "data.group_probability": "group_probabilities",
    "data.id": "entity_ids",
    "data.include_sensitive": "include_sensitive",
    "data.keep": "keep",
    "data.label": "y",
    "data.min_group_rows": "min_group_rows",
    "data.score": "scores",
    "data.period": "period",
    "data.period_unit": "period_unit",
    "data.sensitive": "sensitive_features",
    "data.types": "types",
    "data.weight": "sample_weight",
    "reconstruction.recipe": "recipe",
    "reconstruction.rules": "rules",
    "representation.cells": "cells",
    "split.test": "test_size",
    "split.validation": "validation_size",
    **{f"targets.{name}": name for name in Targets.model_fields},
    **{f"decision.{name}": name for name in DecisionParameters.model_fields},
    "decision.monotone": "monotonic_cst",
}
# These parameters have no argument, so the message ends with the equivalent in Python.
ADVICE_BY_PARAMETER = {
    "data.cut": "In Python, bin it with `pd.cut`, or give codes the dtype `category`.",
}
ESTIMATOR_BY_SETTING = {
    "`data.task=multiclass`": "FairClassifier",
    "`data.task=regression`": "FairRegressor",
}
# A name in quotes is the user's own column or value.
_PARAMETER_PATTERN = re.compile(r"(?<![\w.'\"])[a-z]+\.[a-z_]+\b")
_LIBRARY_PREFIXES = ("evenhand.", "sklearn.", "joblib.", "contextlib")


def translate_message(message: str) -> str:
    """Return `message` with each parameter name (`data.id`) replaced by its argument's name."""
    for setting, estimator_name in ESTIMATOR_BY_SETTING.items():
        message = message.replace(setting, estimator_name)
    mentioned = set(_PARAMETER_PATTERN.findall(message))
    advice = [text for name, text in ADVICE_BY_PARAMETER.items() if name in mentioned]
    translated = _PARAMETER_PATTERN.sub(
        lambda match: ARGUMENT_BY_PARAMETER.get(match[0], match[0]), message
    )
    return " ".join([translated, *(text for text in advice if text not in message)])


@contextmanager
def translate_errors() -> Iterator[None]:
    """Apply `translate_message` to an InputError. This is also a decorator."""
    try:
        yield
    except InputError as error:
        error.args = (translate_message(str(error)),)
        raise


def warn_at_caller(message: str) -> None:
    """Issue an EvenhandWarning at the innermost frame outside Evenhand and the libraries around it.

    Python's default filter then shows it once for each line of the user's code.
    """
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(currentframe()))
    depth = sum(1 for _ in takewhile(lambda name: name.startswith(_LIBRARY_PREFIXES), modules))
    warnings.warn(translate_message(message), EvenhandWarning, stacklevel=depth + 1)
