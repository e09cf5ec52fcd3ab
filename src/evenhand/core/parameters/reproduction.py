"""The selection of the papers' experiments, and their evaluation sample sizes."""

from typing import Annotated

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt

from evenhand.core.parameters.base import Parameters
from evenhand.core.parameters.source import LocalPath

# Kedro's `--params` splits at commas, so a list may also be joined with "+".
Patterns = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda value: value.split("+") if isinstance(value, str) else value),
]


class ReproductionParameters(Parameters):
    run: Patterns = Field(
        ("default/*",),
        description="Experiments to run, as `recipe/name` with `*` for any text, joined by `+`. "
        "The page also shows any others that were finished before.",
    )
    seeds: int = Field(5, ge=2, le=20, description="Seeds or splits behind each standard error.")
    workers: PositiveInt | None = Field(None, description="Jobs at a time; null for all cores.")
    output: LocalPath = Field(
        "data/reproduction", min_length=1, description="Directory for the cache and `results.json`."
    )
    docs: LocalPath = Field(
        "docs",
        min_length=1,
        description="Directory for `reproduction.md`, its figures and its results.",
    )
    test_rows: int = Field(
        50_000, ge=200, le=1_000_000, description="Unbiased test rows of the synthetic study."
    )
    probe_rows: int = Field(
        5000,
        ge=100,
        le=100_000,
        description="Fresh synthetic rows that a probe learns from. It is scored on 4 × as many.",
    )
    explained_rows: int = Field(
        5000,
        ge=200,
        le=20_000,
        description="Test rows behind ΔFI and K-means; a fifth as many for f(AE(x)).",
    )
    umap_rows: int = Field(1000, ge=0, description="Test rows in the UMAP figure; 0 for none.")
    beta_4: tuple[NonNegativeFloat, ...] = Field(
        (0.5, 2.0, 6.0), description="Values of β4 to try beside each study's own."
    )
    max_steps: PositiveInt | None = Field(
        None, description="Cuts every stage of training short, for a quick trial; null for none."
    )
