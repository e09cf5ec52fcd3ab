import runpy
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest

from evenhand import (
    EvenhandWarning,
    FairClassifier,
    FairRepresentation,
    Reconstructor,
    TableEncoder,
)


@pytest.fixture(scope="session")
def model_builder():
    return SimpleNamespace(**runpy.run_path(Path(__file__).parents[1] / "fixtures/make_model.py"))


@pytest.fixture(scope="session")
def loans(model_builder):
    table = model_builder.make_loans(3000, seed=0)
    features = table.drop(columns=["sex", "outcome"])
    return SimpleNamespace(table=table, X=features, y=table["outcome"], sex=table["sex"])


@pytest.fixture(scope="session")
def new_rows(model_builder):
    return model_builder.make_loans(200, seed=1).drop(columns=["sex", "outcome"])


@pytest.fixture(scope="session")
def fitted_estimators(model_builder, loans):
    """Return each estimator by name, fitted with the parameters of the fixture's run."""
    parameters = model_builder.SETTINGS
    representation, reconstruction = (
        {**parameters["representation"]},
        {**parameters["reconstruction"]},
    )
    estimators = {
        "classifier": FairClassifier(
            **parameters["targets"], test_size=0, disentanglement=parameters["disentanglement"]
        ),
        "representation": FairRepresentation(
            cells=representation.pop("cells"), representation=representation
        ),
        "reconstructor": Reconstructor(
            rules=reconstruction.pop("rules"), reconstruction=reconstruction
        ),
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", EvenhandWarning)
        for estimator in estimators.values():
            estimator.set_params(pos_label="repaid")
            estimator.fit(loans.X, loans.y, sensitive_features=loans.sex)
    return estimators | {"encoder": TableEncoder().fit(loans.X, loans.y)}


@pytest.fixture(params=["classifier", "representation", "reconstructor", "encoder"])
def estimator(request, fitted_estimators):
    return fitted_estimators[request.param]


@pytest.fixture
def make_classifier():
    """Return a factory of classifiers that train for 10 steps, to test inputs and outputs."""

    def factory(**parameters):
        disentanglement = {"max_steps": 10, "small_table": 0}
        defaults = {
            "max_parity_gap": 1.0,
            "pos_label": "repaid",
            "disentanglement": disentanglement,
        }
        return FairClassifier(**defaults | parameters)

    return factory
