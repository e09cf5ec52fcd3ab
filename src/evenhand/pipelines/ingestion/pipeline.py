from kedro.pipeline import Node, Pipeline

from evenhand.core.stages.dataset import build_dataset
from evenhand.pipelines.ingestion.nodes import read_roles
from evenhand.pipelines.splitting.pipeline import create_assignment_node


def create_pipeline() -> Pipeline:
    sampling = ["params:split", "params:sample_rows", "params:seed", "params:scheduler"]
    return Pipeline(
        [
            Node(
                read_roles,
                ["table", "test_table", "params:data", *sampling],
                "roles",
                name="read_roles",
            ),
            # Column types are inferred without the test rows, so the splits are needed here.
            create_assignment_node(),
            Node(
                build_dataset,
                ["roles", "row_splits", "params:seed"],
                "cohort",
                name="build_dataset",
            ),
        ]
    )
