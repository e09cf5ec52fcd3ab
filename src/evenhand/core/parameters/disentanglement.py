"""Parameters of Gurovich et al.'s method: our defaults, and the paper's values in `PUBLISHED`."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt, model_validator

from evenhand.core.parameters.base import Parameters

LossWeights = Annotated[
    tuple[NonNegativeFloat, ...],
    BeforeValidator(lambda value: (value,) if isinstance(value, int | float) else value),
    Field(min_length=1, max_length=32),
]
LayerSizes = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
Recipe = Literal["default", "published"]
# The parameters of Eq. 11, which steer both the classifier and the representation.
EQUATION_PARAMETERS = ("lambda_rec", "lambda_1", "lambda_2", "lambda_3", "neighbours")
_REGULARISER_INTERVAL = (
    "Interval in steps between evaluations of those three losses, which are scaled by it."
)


class NetworkParameters(Parameters):
    """The loss terms, layers and optimiser that both trainers share."""

    lambda_rec: float = Field(0.03, ge=0, description="Weight of L_rec; the paper's is 1.")
    lambda_1: float = Field(0.03, ge=0, description="λ1, the weight of L_adv.")
    lambda_2: float = Field(0.03, ge=0, description="λ2, the weight of L_local.")
    neighbours: int = Field(4, ge=1, le=63, description="K, the neighbour count of L_local.")
    local_form: Literal["share", "norm"] = Field(
        "share", description="L_local as the neighbours' soft group share, or as Eq. 9's norm."
    )
    confusion: Literal["reversed", "largest"] = Field(
        "reversed",
        description="L_adv as the adversary's negated loss, or (Eq. 6) with the largest group "
        "as its target.",
    )
    sketch_size: PositiveInt | None = Field(
        32,
        description="Width of the random projection of a row that L_rec reconstructs; null for "
        "the whole row.",
    )

    hidden: LayerSizes = Field(
        (32,), description="Hidden widths of F_a and F_z; G has their reverse."
    )
    code_size: int = Field(8, ge=1, le=256, description="Width of each representation.")
    head: LayerSizes = Field((16,), description="Hidden widths of M_a, M_y and the adversary.")
    dropout: float = Field(0.0, ge=0, lt=1, description="Dropout after each hidden layer.")
    standardise: bool = Field(
        True, description="Standardise z, so that shrinking it lowers no loss."
    )

    epochs: float = Field(6, gt=0, description="Passes over the rows in steps I and II.")
    min_steps: PositiveInt = Field(200, description="Minimum number of steps.")
    max_steps: PositiveInt | None = Field(
        1500, description="Maximum number of steps; null for no limit."
    )
    batch_size: int = Field(512, ge=8, description="Rows in a step.")
    hiding_rows: int = Field(
        64, ge=8, description="Rows of a batch used by L_rec, L_adv and L_local."
    )
    hiding_every: PositiveInt = Field(2, description=_REGULARISER_INTERVAL)
    adversary_steps: PositiveInt = Field(
        1, description="Adversary updates per evaluation of L_adv."
    )
    learning_rate: float = Field(0.02, gt=0, le=1, description="AdamW's initial learning rate.")
    decay: Literal["linear", "stepped"] = Field(
        "linear",
        description="The learning rate falls to zero, or tenfold after each 30% of the steps.",
    )
    momentum: float = Field(0.9, ge=0, lt=1, description="AdamW's first beta.")
    weight_decay: float = Field(0.01, ge=0, description="AdamW's weight decay.")

    def compute_step_count(self, row_count: int) -> int:
        """Return the steps of `epochs` on `row_count` rows, within `min_steps` and `max_steps`."""
        steps = max(round(self.epochs * max(row_count // self.batch_size, 1)), self.min_steps)
        return min(steps, self.max_steps or steps)


class DisentanglementParameters(NetworkParameters):
    """The classifier's steps I and II. The λ values and K also steer the representation."""

    recipe: Recipe = Field(
        "default",
        description="`published` trains Eq. 11 as the paper states it: the paper's values then "
        "replace the defaults of this block, and the targets are judged but not enforced.",
    )
    lambda_3: float = Field(1.0, ge=0, description="λ3, the weight of L_y.")
    lambda_equal: float = Field(
        0.3,
        ge=0,
        description="Initial weight of L_Equal, which then follows the explanation target.",
    )
    folds: int = Field(
        3, ge=2, le=10, description="Cross-fitting folds, each of which is an ensemble member."
    )
    small_table: int = Field(
        8000,
        ge=0,
        description="A table with fewer non-test rows is small: the network then only adds to a "
        "regularised additive model.",
    )
    code_size: int = Field(16, ge=1, le=256, description="Width of each representation.")
    epochs: float = Field(
        4, gt=0, description="Passes over the rows in step I; doubled for over two group outputs."
    )
    distillation_steps: PositiveInt = Field(
        72, description="Steps of step II, and at most those of step I."
    )
    hiding_every: PositiveInt = Field(4, description=_REGULARISER_INTERVAL)

    @model_validator(mode="before")
    @classmethod
    def _apply_recipe(cls, values: Any) -> Any:
        if not isinstance(values, Mapping) or values.get("recipe") != "published":
            return values
        defaults = {name: value for name, value in PUBLISHED.items() if name in cls.model_fields}
        hiding_rows = values.get("batch_size", PUBLISHED["batch_size"])
        return (
            defaults | {"lambda_3": PUBLISHED_LAMBDA_3, "hiding_rows": hiding_rows} | dict(values)
        )

    def select_overrides(self) -> dict[str, Any]:
        """Return the values that differ from the defaults of `recipe`."""
        defaults = type(self)(recipe=self.recipe)
        return {name: value for name, value in self if value != getattr(defaults, name)}

    def describe_inactive(
        self, subject: str, names: Sequence[str] = EQUATION_PARAMETERS
    ) -> str | None:
        """Return a warning that the overridden `names` do not act on `subject`, or None."""
        overrides = self.select_overrides()
        settings = ", ".join(f"{name}={overrides[name]:g}" for name in names if name in overrides)
        return f"{settings} had no effect on {subject}." if settings else None

    def describe_inactive_neighbours(self) -> str | None:
        if self.lambda_2:
            return None
        return self.describe_inactive("L_local, whose weight lambda_2 is 0", ["neighbours"])


def drop_default_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `disentanglement` block `values` without those that repeat a default."""
    defaults = DisentanglementParameters().model_dump(mode="json")
    return {key: value for key, value in values.items() if (key, value) not in defaults.items()}


class TrainerParameters(NetworkParameters):
    """The trainer of Eq. 11 from scratch, for the `published` recipe and the reproduction."""

    tuning_share: float = Field(
        1.0, gt=0, le=1, description="Steps of fine-tuning M_y, as a fraction of step II's."
    )
    stop_early: bool = Field(True, description="Keep step I's best weights on validation rows.")


PUBLISHED_LAMBDA_3 = 0.1
PUBLISHED: dict[str, Any] = {
    "lambda_rec": 1.0,
    "lambda_1": 1.0,
    "lambda_2": 1.0,
    "local_form": "norm",
    "confusion": "largest",
    "sketch_size": None,
    "hidden": (10, 20),
    "code_size": 20,
    "head": (10, 20),
    "dropout": 0.5,
    "standardise": False,
    "epochs": 100,
    "min_steps": 1,
    "max_steps": None,
    "tuning_share": 1.0,
    "stop_early": False,
    "batch_size": 64,
    "hiding_every": 1,
    "adversary_steps": 20,
    "learning_rate": 0.001,
    "decay": "stepped",
    "momentum": 0.5,
    "weight_decay": 0.0,
}
"""The layer sizes, schedule and losses as the paper states them."""
