from kedro.pipeline import Node, Pipeline

from toy.nodes import compute_scale, ingest_table, train_weights
from toy.report import evaluate_weights


def register_pipelines():
    nodes = {
        "ingestion": [Node(ingest_table, ["table", "params:seed"], "rows")],
        "training": [
            Node(compute_scale, "params:split", "scale"),  # `scale` is a memory dataset.
            Node(train_weights, ["rows", "scale"], "weights", name="train"),
        ],
        "evaluation": [
            Node(evaluate_weights, ["rows", "weights", "provenance"], ["metrics", "figures"])
        ],
    }
    pipelines = {name: Pipeline(pipeline_nodes) for name, pipeline_nodes in nodes.items()}
    return {"__default__": sum(pipelines.values(), Pipeline([])), **pipelines}
