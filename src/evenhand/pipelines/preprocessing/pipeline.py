from kedro.pipeline import Node, Pipeline

from evenhand.core.stages.preprocessing import encode_rows, fit_encoding


def create_pipeline() -> Pipeline:
    return Pipeline(
        [
            Node(fit_encoding, ["cohort", "params:encoding"], "encoder", name="fit_encoding"),
            Node(encode_rows, ["cohort", "encoder"], "encoded_rows", name="encode_rows"),
        ]
    )
