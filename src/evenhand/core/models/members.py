"""The training configuration of one ensemble member."""

from pydantic import BaseModel, Field

# The loss term of each key that formats 1 and 2 store for a member.
TERM_NAMES = {
    "lambda_rec": "L_rec",
    "lambda_1": "L_adv",
    "lambda_2": "L_local",
    "lambda_3": "L_y",
    "lambda_equal": "L_Equal",
    "lambda_match": "L_match",
    "bounds": "gap tracking",
}


class MemberConfig(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """A member's seed and loss weights. The default is L_y alone."""

    seed: int
    lambda_rec: float = 0.0
    lambda_1: float = 0.0
    lambda_2: float = 0.0
    lambda_3: float = 1.0
    lambda_match: float = 0.0
    # The member of step I's ensemble that supplies z_a.
    attribute_model_index: int = Field(
        default=0, validation_alias="guide", serialization_alias="guide"
    )
