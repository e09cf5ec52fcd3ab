"""metrics.json conforms to its schema, with no undeclared key."""

import json

import numpy as np
import pandas as pd
import pytest
from pydantic import TypeAdapter, ValidationError
from sklearn.linear_model import LogisticRegression

import evenhand
from evenhand.core.evaluation.results import AuditMetrics
from evenhand.core.evaluation.table_audit import audit_table
from evenhand.core.parameters.audit import AuditParameters
from evenhand.core.parameters.targets import Targets


def validate_metrics(metrics):
    text = json.dumps(metrics, allow_nan=False)
    return TypeAdapter(AuditMetrics).validate_json(text, strict=True, extra="forbid")


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 2)), columns=["pay", "tenure"])
    return table.assign(
        sex=rng.choice(["F", "M", None], 300),
        team=rng.choice(["a", "b"], 300),
        label=(table["pay"] + rng.normal(size=300) > 0).astype(int),
        decision=(table["pay"] > 0).astype(int),
    )


@pytest.fixture
def table_metrics(table):
    parameters = AuditParameters(
        decision="decision", favourable=["1"], label="label", sensitive=["sex", "team"]
    )
    return audit_table(table, parameters, Targets(), {"table.csv": "0123"})


def test_table_audit_matches_schema(table_metrics):
    assert validate_metrics(table_metrics) == table_metrics


def test_model_audit_matches_schema(table):
    features, labels = table[["pay", "tenure"]], table["label"]
    model = LogisticRegression().fit(features, labels)
    metrics = evenhand.audit(model, features, labels, sensitive_features=table["sex"]).metrics
    assert metrics["model"]["explanations"] and metrics["proxies"]
    assert validate_metrics(metrics) == metrics


def test_schema_rejects_undeclared_nested_key(table_metrics):
    table_metrics["model"]["columns"]["sex"]["groups"][0]["undeclared"] = 1
    with pytest.raises(ValidationError, match="undeclared"):
        validate_metrics(table_metrics)


def test_schema_requires_every_registered_metric(table_metrics):
    del table_metrics["model"]["odds_gap"]
    with pytest.raises(ValidationError, match="odds_gap"):
        validate_metrics(table_metrics)
