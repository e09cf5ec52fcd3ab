"""Training configurations: three recipes for Gurovich et al., and one for Wang and Wu.

The values were tuned on validation rows, and on synthetic data with seeds from `VALIDATION_SEED`.
"""

from typing import Any

from evenhand.core.parameters.disentanglement import PUBLISHED, TrainerParameters
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.parameters.reconstruction import ReconstructionParameters
from evenhand.core.parameters.representation import RepresentationParameters
from evenhand.reproduction.paper_values import NEIGHBOURS
from evenhand.reproduction.sweeps import TrainingConfig

RECIPES = ("default", "published", "direct")
VALIDATION_SEED = 100

# Overrides of the paper's settings, by label. The `direct` recipe applies DIRECT_VARIANT, and the
# `published` recipe PUBLISHED_VARIANT.
VARIANTS: dict[str, dict[str, Any]] = {
    "None": {},
    "No dropout": {"dropout": 0.0},
    "L_local as a soft share": {"local_form": "share"},
    "Standardise z": {"standardise": True},
    "Standardise z, no dropout": {"standardise": True, "dropout": 0.0},
    "Standardise z, L_local as a soft share": {"standardise": True, "local_form": "share"},
}
DIRECT_VARIANT = "None"
PUBLISHED_VARIANT = "Standardise z, L_local as a soft share"

# Table III compares f itself, whose validation accuracy still improves after the default steps.
# Tables I and II require stable cluster sizes, which needs few edits with a large effect each.
RECONSTRUCTION_OVERRIDES: dict[str, Any] = {
    "classifier_steps": 2000,
    "steps": 700,
    "max_drift": 0.05,
    "max_prediction_change": None,
    "beta_1": 0.04,
    "beta_4": 16.0,
}


def make_training_config(
    recipe: str,
    encoding: EncodingParameters,
    neighbours: int = NEIGHBOURS,
    max_steps: int | None = None,
) -> TrainingConfig:
    """Return the configuration of `recipe`; only the `default` recipe uses the study's `encoding`.

    No recipe reads a study's `disentanglement` or `representation` block.
    """
    if recipe != "default":
        variant = PUBLISHED_VARIANT if recipe == "published" else DIRECT_VARIANT
        return make_variant_config(variant, neighbours, max_steps)
    return TrainingConfig(
        disentanglement=TrainerParameters(neighbours=neighbours, max_steps=max_steps),
        encoding=encoding,
        representation=RepresentationParameters(
            cells=None, neighbours=neighbours, max_steps=max_steps
        ),
    )


def make_variant_config(
    variant: str, neighbours: int = NEIGHBOURS, max_steps: int | None = None
) -> TrainingConfig:
    """Return the paper's settings with `variant` applied, and without label-aware bins."""
    values = PUBLISHED | VARIANTS[variant] | {"neighbours": neighbours, "max_steps": max_steps}
    values["hiding_rows"] = PUBLISHED["batch_size"]
    return TrainingConfig(
        disentanglement=TrainerParameters.from_mapping(values),
        encoding=EncodingParameters(max_bins=1),
    )


def make_reconstruction_parameters(
    study_parameters: ReconstructionParameters, max_steps: int | None
) -> ReconstructionParameters:
    step_limits = {"steps": max_steps, "classifier_steps": max_steps} if max_steps else {}
    return study_parameters.replace(**RECONSTRUCTION_OVERRIDES | step_limits)
