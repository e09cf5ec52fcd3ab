"""A saved classifier, regressor or correction as one ONNX file with the outputs of `predict`."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from evenhand.core.data.scores import RANGE_TOLERANCE, ROUNDING_ERROR
from evenhand.core.exceptions import EvenhandWarning
from evenhand.core.export.checks import find_rejected_rows
from evenhand.core.export.graph import FLOAT64, INT64, STRING, Graph, Tensor
from evenhand.core.export.network import compute_logits
from evenhand.core.io.atomic import StrPath, write_file_atomically
from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.persistence.saved_model import SavedModel
from evenhand.core.scoring.inputs import build_parser, complete_schema, get_score_columns
from evenhand.core.scoring.outputs import compute_probability_threshold, make_output_names
from evenhand.core.tasks import MIN_PROBABILITY, BinaryTask, RegressionTask, Task

_INPUT_TYPES = {
    "number": (FLOAT64, "A number; NaN if missing."),
    "date": (FLOAT64, "Days since 1970-01-01; NaN if missing."),
    "category": (STRING, "A category; empty if missing."),
}


def export_model(saved_model: SavedModel, path: StrPath, allow_out_of_range: bool = False) -> None:
    """Write the ONNX file. Warn of the model's caveat, and of an output that had to be renamed."""
    classifier = saved_model.get_component("classifier")
    model, classes = classifier.explainer.model, saved_model.estimator.get("classes", [])
    schema, score_columns = (
        complete_schema(saved_model.schema, model.encoder),
        get_score_columns(saved_model),
    )
    input_names = [*schema.names, *score_columns]
    output_names = [_avoid_names(n, input_names) for n in make_output_names(model.task, classes)]
    graph = Graph({*input_names, *output_names})
    inputs = {c.name: graph.add_input(c.name, *_INPUT_TYPES[c.kind]) for c in schema.columns}
    logits = compute_logits(inputs, model, schema)
    parser = build_parser(schema, model.encoder)
    is_undecided = find_rejected_rows(inputs, parser, not allow_out_of_range)
    if score_columns:
        first, *others = (
            graph.add_input(name, FLOAT64, "The existing model's score.") for name in score_columns
        )
        score_logits, is_valid = _encode_scores(first.apply("Concat", *others, axis=1), model.task)
        logits, is_undecided = logits + score_logits, is_undecided | ~is_valid
    outputs = _compute_outputs(logits, is_undecided, model, classes)
    for name, (tensor, element_type) in zip(output_names, outputs, strict=True):
        graph.add_output(name, tensor, element_type)

    properties = {"task": model.task.name}
    if isinstance(model.task, BinaryTask):
        properties["threshold"] = str(compute_probability_threshold(model))
    if classifier.caveat:
        properties["caveat"] = classifier.caveat
        warnings.warn(classifier.caveat, EvenhandWarning, stacklevel=2)
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_bytes(graph.to_model(properties).SerializeToString())


def _avoid_names(name: str, input_names: Sequence[str]) -> str:
    """Return a name for the output `name`. ONNX does not let it share one with an input."""
    new_name = name
    while new_name in input_names:
        new_name = f"output_{new_name}"
    if new_name != name:
        message = f"An input is named {name!r}, so that output is named {new_name!r}."
        warnings.warn(message, EvenhandWarning, stacklevel=3)
    return new_name


def _encode_scores(scores: Tensor, task: Task) -> tuple[Tensor, Tensor]:
    """Return `Task.encode_scores`, and the mask of the rows that `read_scores` gives a value."""
    if isinstance(task, RegressionTask):
        return (scores - task.mean) / task.deviation, abs(scores) < np.inf
    is_probability = abs(scores - 0.5) <= 0.5 + RANGE_TOLERANCE
    is_valid = (~is_probability).count_true(1) < 1.0
    if isinstance(task, BinaryTask):
        scores = scores.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
        return (scores / abs(scores - 1.0)).apply("Log"), is_valid
    totals = scores.clip(0.0, 1.0).apply("ReduceSum", [1])
    is_valid &= abs(totals - 1.0) <= ROUNDING_ERROR * (task.output_count + 1)
    return (scores / totals).clip(MIN_PROBABILITY, 1.0).apply("Log"), is_valid


def _compute_outputs(
    logits: Tensor, is_undecided: Tensor, model: EnsembleModel, classes: list[Any]
) -> list[tuple[Tensor, int]]:
    """Return each (rows, 1) output of `make_output_names` with its element type."""
    task = model.task
    if isinstance(task, RegressionTask):
        numbers = logits * task.deviation + task.mean
        if task.low is not None:
            numbers = numbers.clip(task.low, np.inf if task.high is None else task.high)
        return [(is_undecided.select(np.nan, numbers), FLOAT64)]
    if isinstance(task, BinaryTask):
        probabilities = logits.apply("Sigmoid")
        decisions = (probabilities > compute_probability_threshold(model)).cast(INT64)
        return [
            (is_undecided.select(-1, decisions), INT64),
            (is_undecided.select(np.nan, probabilities), FLOAT64),
        ]
    probabilities = is_undecided.select(np.nan, logits.apply("Softmax", axis=1))
    indices = is_undecided.select(len(classes), logits.apply("ArgMax", axis=1))
    # The last value is that of an undecided row.
    if all(isinstance(value, int) for value in classes):
        values, element_type = np.array([*classes, min(0, *classes) - 1], np.int64), INT64
    elif any(isinstance(value, str) for value in classes):
        values, element_type = np.array([*map(str, classes), ""], object), STRING
    else:
        values, element_type = np.array([*classes, np.nan]), FLOAT64
    columns = [probabilities.apply("Gather", [index], axis=1) for index in range(len(classes))]
    return [(indices.look_up(values), element_type), *((column, FLOAT64) for column in columns)]
