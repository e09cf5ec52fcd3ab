from kedro.pipeline import Node, Pipeline

from evenhand.core.stages.classifier import check_named_columns, train_step_one, train_step_two
from evenhand.hooks.runner import WORKER_TAG
from evenhand.pipelines.disentangled_training.nodes import (
    cross_validate_classifier,
    learn_representation,
    select_model,
)


def create_pipeline() -> Pipeline:
    splits, run_parameters = ["train_rows", "validation_rows"], ["params:seed", "params:device"]
    goals = ["params:targets", "params:decision"]
    training = ["params:disentanglement", *run_parameters]
    fit_results = ["step_one", "step_two", "fair_model"]
    return Pipeline(
        [
            Node(check_named_columns, ["cohort", *goals], None, name="check_named_columns"),
            Node(
                train_step_one,
                ["encoder", *splits, *goals, *training],
                "step_one",
                name="train_step_one",
            ),
            Node(train_step_two, ["step_one", *training], "step_two", name="train_step_two"),
            Node(
                select_model,
                ["step_one", "step_two", *goals, "params:disentanglement", "params:seed"],
                ["fair_model", "frontier"],
                name="select_model",
            ),
            Node(
                cross_validate_classifier,
                [*fit_results, "test_rows", *goals, "params:encoding", *training],
                "cross_validation",
                name="cross_validate_classifier",
            ),
            Node(
                learn_representation,
                [*splits, "params:encoding", "params:representation", *training],
                "representation",
                name="learn_representation",
                tags=WORKER_TAG,
            ),
        ]
    )
