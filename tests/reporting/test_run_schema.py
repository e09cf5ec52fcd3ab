"""A run's metrics.json conforms to its schema, with no undeclared key."""

import json

from pydantic import TypeAdapter

from evenhand.core.evaluation.results import RunMetrics


def test_run_metrics_match_schema(metrics):
    text = json.dumps(metrics, allow_nan=False)
    assert TypeAdapter(RunMetrics).validate_json(text, strict=True, extra="forbid") == metrics
