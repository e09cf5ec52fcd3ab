from kedro.pipeline import Node, Pipeline

from evenhand.core.stages.reconstruction import check_column_rules, learn_reconstruction
from evenhand.hooks.runner import WORKER_TAG
from evenhand.pipelines.reconstruction_training.nodes import reconstruct_table


def create_pipeline() -> Pipeline:
    parameters = ["params:reconstruction", "params:seed", "params:device"]
    return Pipeline(
        [
            Node(
                check_column_rules,
                ["cohort", "params:reconstruction"],
                None,
                name="check_column_rules",
            ),
            Node(
                learn_reconstruction,
                ["encoder", "train_rows", "validation_rows", *parameters],
                "reconstruction",
                name="learn_reconstruction",
                tags=WORKER_TAG,
            ),
            Node(
                reconstruct_table,
                ["table", "test_table", "validation_rows", "reconstruction"],
                "reconstructed_table",
                name="rebuild_table",
            ),
        ]
    )
