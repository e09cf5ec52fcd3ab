"""The reconstruction of Wang and Wu: the weights of Eq. 8, and the rules for each column."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from evenhand.core.parameters.base import Parameters
from evenhand.core.parameters.data import Text
from evenhand.core.parameters.encoding import EncodingParameters

Method = Literal["feature_specific", "baseline"]
METHODS: tuple[Method, ...] = ("feature_specific", "baseline")
Recipe = Literal["default", "published", "baseline"]
Direction = Literal["free", "fixed", "increase", "decrease"]
# The defaults of a decoder that selects edits, and of one that outputs every value (`published`).
DEFAULT_SIZES = {"width": (32, 128), "code_size": (16, 64), "steps": (150, 300)}


def get_delivered_method(recipe: Recipe) -> Method:
    return "baseline" if recipe == "baseline" else "feature_specific"


class Rule(Parameters):
    """The allowed changes to one column. A string is shorthand for `{direction: string}`."""

    direction: Direction = Field(
        "free", description="`increase` is never lowered, and `decrease` is never raised."
    )
    up: float = Field(1.0, ge=0, description="a1 of Eq. 6: the weight of an increase.")
    down: float = Field(1.0, ge=0, description="a2 of Eq. 6: the weight of a decrease.")
    order: list[Text] = Field(
        [], description="The categories from lowest to highest, unless they are numeric."
    )
    follows: Text | None = Field(
        None, description="The column with which this one changes. It never changes alone."
    )

    @model_validator(mode="after")
    def _check_follower_direction(self) -> Self:
        if self.follows is not None and self.direction != "free":
            raise ValueError("a column that follows another has no direction of its own")
        return self


def _expand_shorthand(rule: Any) -> Any:
    return {"direction": rule} if isinstance(rule, str) else rule


class ReconstructionParameters(Parameters):
    recipe: Recipe = Field(
        "default",
        description="`default` edits a few values under Eq. 8, and `baseline` under Eq. 9. "
        "`published` is the continuous output of a plain autoencoder under Eq. 8.",
    )
    rules: dict[Text, Annotated[Rule, BeforeValidator(_expand_shorthand)]] = Field(
        {},
        description="By column: `free`, `fixed`, `increase`, `decrease`, `{up: a1, down: a2}` "
        "or `{follows: column}`. A sensitive column is always fixed.",
    )
    detect_dependencies: bool = Field(
        True, description="Find the columns that determine each other, and keep them consistent."
    )
    beta_1: float = Field(0.01, ge=0, description="β1, the weight of L_AE (Eq. 4).")
    beta_2: float = Field(0.0001, ge=0, description="β2, the weight of L_Proto (Eq. 5).")
    beta_3: float = Field(
        0.005, ge=0, description="β3, the weight of L_DS (Eq. 6), or of the baseline's L1 + L2."
    )
    beta_4: float = Field(8.0, ge=0, description="β4, the weight of L_Equal (Eq. 7).")
    beta_5: float = Field(1.0, ge=0, description="β5, the weight of L_Pred.")
    prototype_size: int = Field(
        32, ge=1, description="H, the rows of a batch that make a label's prototype (Algorithm 1)."
    )
    label_weight: float = Field(
        0.0,
        ge=0,
        le=1,
        description="L_Pred's target: 1 is the label, and 0 is f's probability before editing.",
    )
    reversal_cost: float = Field(
        0.3, ge=0, description="Added to L_Pred for a change that reverses f's decision."
    )
    max_prediction_change: float | None = Field(
        0.08,
        gt=0,
        description="The fraction of f's decisions that edits may reverse; for a number, their "
        "mean squared effect over its variance. β4 is lowered until it holds. Null for no limit.",
    )
    drift_weight: float = Field(
        0.05, ge=0, description="Weight of the χ² between each column's values in X̂ and in X."
    )
    max_drift: float | None = Field(
        None,
        gt=0,
        description="The relative change in the size of a cluster of similar rows, such as 0.05, "
        "beyond which edits are penalised. Setting it slows training.",
    )
    noise_margin: float = Field(
        1.0,
        ge=0,
        description="A column's gap within this many standard errors is ignored. "
        "A table with no gap beyond three times as many is not changed.",
    )
    min_pair_rows: int = Field(
        2,
        ge=0,
        description="Minimum training rows that have a new value with each other value of its row.",
    )
    max_columns: int = Field(
        32, ge=1, description="Maximum number of columns that may change, largest gap first."
    )
    max_values: int = Field(
        16, ge=2, description="Maximum number of values that a column may be changed to."
    )
    width: int | None = Field(
        None, ge=1, description="Units in a hidden layer. Null gives 32, or 128 for `published`."
    )
    code_size: int | None = Field(
        None, ge=1, description="Size of the latent code Z. Null gives 16, or 64 for `published`."
    )
    steps: int | None = Field(
        None,
        ge=1,
        description="Maximum training steps of the autoencoder. Null gives 150, or 300 for "
        "`published`, which first takes twice as many on L_AE alone.",
    )
    batch_size: int = Field(512, ge=2, description="Rows in a training step.")
    learning_rate: float = Field(0.01, gt=0, description="The autoencoder's initial learning rate.")
    temperature: float = Field(
        0.01, ge=0, description="Initial weight of the decoder's entropy bonus."
    )
    classifier_steps: int = Field(
        200,
        ge=1,
        description="Maximum training steps of f. A surrogate of f takes five times as many.",
    )

    def adapt_encoding(self, encoding: EncodingParameters) -> EncodingParameters:
        """Return f's encoding. `published` needs an f that is continuous in each number."""
        return encoding.replace(max_modes=1, max_bins=1) if self.recipe == "published" else encoding

    def get_size(self, name: Literal["width", "code_size", "steps"]) -> int:
        """Return the parameter `name`, or its default for the recipe."""
        return getattr(self, name) or DEFAULT_SIZES[name][self.recipe == "published"]
