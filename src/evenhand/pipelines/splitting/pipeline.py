from kedro.pipeline import Node, Pipeline

from evenhand.pipelines.splitting.nodes import assign_splits, split_rows


def create_assignment_node() -> Node:
    """Return the node that assigns each row its split. The ingestion pipeline includes it too."""
    inputs = ["roles", "params:split", "params:seed"]
    return Node(assign_splits, inputs, "row_splits", name="assign_splits")


def create_pipeline() -> Pipeline:
    return Pipeline(
        [
            create_assignment_node(),
            Node(
                split_rows,
                ["cohort", "encoded_rows", "row_splits"],
                ["train_rows", "validation_rows", "test_rows"],
                name="split_rows",
            ),
        ]
    )
