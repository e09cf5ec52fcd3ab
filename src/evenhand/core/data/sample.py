"""The record of how a large table was sampled for training. It contains no person's row."""

from pydantic import BaseModel, ConfigDict

from evenhand.core.parameters.data import DataParameters


class SampledGroup(BaseModel):
    """A group of which only `fraction` of the `rows` were sampled."""

    group: dict[str, str]
    rows: int
    fraction: float


class SampleDescription(BaseModel):
    """`study.sample` of metrics.json. A group that is not listed was kept whole."""

    table_rows: int
    training_rows: int  # with the validation rows
    test_rows: int  # the sampled ones, or those of the test table
    held_out_rows: int  # 0 with a test table
    groups: list[SampledGroup]


class TableSample(BaseModel):
    """`description`, and what a later pass over the table needs to find its held-out rows."""

    model_config = ConfigDict(frozen=True)

    description: SampleDescription
    path: str
    data: DataParameters
    seed: int
    test_fraction: float
    key_columns: list[str]
    has_repeated_people: bool
