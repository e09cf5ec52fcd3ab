from kedro.pipeline import Node, Pipeline

from evenhand.pipelines.reproduction.nodes import draw_results, run_experiments, write_results


def create_pipeline() -> Pipeline:
    results = "reproduction_results"
    return Pipeline(
        [
            Node(
                run_experiments,
                ["params:reproduction", "params:seed", "params:device", "params:scheduler"],
                results,
                name="run_experiments",
            ),
            Node(draw_results, results, "reproduction_figures", name="draw_results"),
            Node(write_results, results, "reproduction_page", name="write_results"),
        ]
    )
