"""Models that are fair across groups and explain their decisions alike for all of them."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

# Kedro imports this module before its first consent check, in a checkout and in a wheel alike.
os.environ.setdefault("KEDRO_DISABLE_TELEMETRY", "1")

__version__ = "0.4.0"

__all__ = [
    "EvenhandWarning",
    "FairClassifier",
    "FairPostProcessor",
    "FairRegressor",
    "FairRepresentation",
    "InputError",
    "Reconstructor",
    "TableEncoder",
    "audit",
    "load",
    "load_study",
]

if TYPE_CHECKING:
    from evenhand.core.exceptions import EvenhandWarning, InputError
    from evenhand.core.studies.loading import load_study
    from evenhand.estimators.audit import audit
    from evenhand.estimators.classifier import FairClassifier
    from evenhand.estimators.encoder import TableEncoder
    from evenhand.estimators.loading import load
    from evenhand.estimators.post_processor import FairPostProcessor
    from evenhand.estimators.reconstructor import Reconstructor
    from evenhand.estimators.regressor import FairRegressor
    from evenhand.estimators.representation import FairRepresentation
else:
    # PyTorch and scikit-learn take seconds to import, so a name is imported on its first use.
    _MODULES = {
        "EvenhandWarning": "core.exceptions",
        "FairClassifier": "estimators.classifier",
        "FairPostProcessor": "estimators.post_processor",
        "FairRegressor": "estimators.regressor",
        "FairRepresentation": "estimators.representation",
        "InputError": "core.exceptions",
        "Reconstructor": "estimators.reconstructor",
        "TableEncoder": "estimators.encoder",
        "audit": "estimators.audit",
        "load": "estimators.loading",
        "load_study": "core.studies.loading",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'evenhand' has no attribute {name!r}")
        return getattr(import_module(f"evenhand.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
