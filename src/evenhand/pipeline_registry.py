"""The project's pipelines."""

from importlib import import_module

from kedro.pipeline import Pipeline

PIPELINE_NAMES = (
    "ingestion",
    "preprocessing",
    "splitting",
    "disentangled_training",
    "reconstruction_training",
    "evaluation",
)


def register_pipelines() -> dict[str, Pipeline]:
    """Return all pipelines, even if one is requested: it checks the artifacts of the others."""
    pipelines = {name: _create_pipeline(name) for name in PIPELINE_NAMES}
    default_pipeline = sum(pipelines.values(), Pipeline([]))
    return {
        "__default__": default_pipeline,
        **pipelines,
        "reproduction": _create_pipeline("reproduction"),
    }


def _create_pipeline(name: str) -> Pipeline:
    return import_module(f"evenhand.pipelines.{name}.pipeline").create_pipeline()
