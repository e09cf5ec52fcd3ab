from kedro.pipeline import Node, Pipeline

from evenhand.core.stages import evaluation as stages
from evenhand.core.stages.alternatives import (
    evaluate_alternatives,
    fit_alternatives,
    pack_alternatives,
)
from evenhand.hooks.runner import WORKER_TAG
from evenhand.pipelines.evaluation.nodes import (
    assemble_metrics,
    draw_model_figures,
    draw_training_figures,
    embed_test_rows,
    evaluate_baseline,
    evaluate_classifier,
    pack_models,
    predict_held_out_rows,
    write_report,
)


def create_pipeline() -> Pipeline:
    models = ["fair_model", "representation", "reconstruction"]
    splits, parameters = ["train_rows", "test_rows"], ["params:evaluation", "params:seed"]
    evaluation_nodes = [
        Node(
            evaluate_classifier,
            [
                "fair_model",
                *splits,
                "params:targets",
                *parameters,
                "cross_validation",
                "held_out_rows",
            ],
            "classifier_metrics",
            name="evaluate_classifier",
            tags=WORKER_TAG,
        ),
        Node(
            evaluate_baseline,
            [
                "fair_model",
                *splits,
                "params:targets",
                *parameters,
                "cross_validation",
                "held_out_rows",
            ],
            "baseline_metrics",
            name="evaluate_baseline",
            tags=WORKER_TAG,
        ),
        Node(
            stages.evaluate_selection,
            ["fair_model", "test_rows", "params:targets"],
            "selection_metrics",
            name="evaluate_selection",
        ),
        Node(
            stages.evaluate_representation,
            ["fair_model", "representation", *splits, *parameters],
            "representation_metrics",
            name="evaluate_representation",
            tags=WORKER_TAG,
        ),
        Node(
            stages.evaluate_reconstruction,
            ["reconstruction", *splits, *parameters],
            "reconstruction_metrics",
            name="evaluate_reconstruction",
            tags=WORKER_TAG,
        ),
    ]
    partial_metrics = [node.outputs[0] for node in evaluation_nodes]
    return Pipeline(
        [
            Node(
                predict_held_out_rows,
                ["fair_model", "test_rows", "params:scheduler"],
                "held_out_rows",
                name="predict_held_out_rows",
            ),
            *evaluation_nodes,
            *_create_alternatives_nodes(),
            Node(
                assemble_metrics,
                ["alternatives_metrics", "train_rows", *partial_metrics, "provenance"],
                "metrics",
                name="assemble_metrics",
            ),
            Node(pack_models, ["train_rows", *models, "metrics"], "model", name="pack_models"),
            Node(
                embed_test_rows,
                ["test_rows", *models, *parameters, "model"],
                "embeddings",
                name="embed_test_rows",
            ),
            Node(
                draw_model_figures,
                "metrics",
                "model_figures",
                name="draw_model_figures",
                tags=WORKER_TAG,
            ),
            Node(
                draw_training_figures,
                ["metrics", "embeddings"],
                "training_figures",
                name="draw_training_figures",
            ),
            Node(
                write_report,
                ["metrics", "model_figures", "training_figures"],
                ["figures", "report"],
                name="write_report",
            ),
        ]
    )


def _create_alternatives_nodes() -> list[Node]:
    """Return the search for less discriminatory alternatives, which is empty without a score."""
    goals = ["params:targets", "params:decision", "params:alternatives"]
    training = ["params:disentanglement", "params:seed", "params:device", "params:scheduler"]
    judging = ["params:targets", "params:alternatives", "params:evaluation", "params:seed"]
    return [
        Node(
            fit_alternatives,
            ["fair_model", "train_rows", "validation_rows", *goals, *training],
            "alternative_search",
            name="fit_alternatives",
        ),
        Node(
            evaluate_alternatives,
            ["alternative_search", "train_rows", "test_rows", *judging],
            ["alternatives_metrics", "alternative_classifiers"],
            name="evaluate_alternatives",
        ),
        Node(
            pack_alternatives,
            ["alternative_classifiers", "model"],
            "alternatives",
            name="pack_alternatives",
        ),
    ]
