"""docs/reproduction.md. The template describes the protocol; every finding is computed."""

import re
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from evenhand.reproduction import claims, configurations, plan, tables
from evenhand.reproduction.baselines import BaselineConfig
from evenhand.reproduction.reconstruction import END_TO_END_FRACTION
from evenhand.reproduction.results import COLLAPSE_THRESHOLD, Results
from evenhand.reproduction.sweeps import PROBE_TEST_RATIO

NOT_RUN = "*Not run.*"


def render_page(results: Results) -> str:
    template = files("evenhand.reproduction").joinpath("page.md.jinja").read_text("utf-8")
    environment = Environment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    claims_by_recipe = {
        recipe: [
            *claims.evaluate_synthetic_claims(results, recipe),
            *claims.evaluate_trade_off_claims(results, recipe),
        ]
        for recipe in configurations.RECIPES
    }
    reconstruction_claims = [
        claim
        for study in results.reconstructed_studies
        for claim in claims.evaluate_reconstruction_claims(results, study)
    ]
    page = environment.from_string(template).render(
        results=results,
        parameters=results.parameters,
        claims_by_recipe=claims_by_recipe,
        reconstruction_claims=reconstruction_claims,
        claims=claims,
        tables=tables,
        plan=plan,
        configurations=configurations,
        baselines={name: field.default for name, field in BaselineConfig.model_fields.items()},
        END_TO_END_FRACTION=END_TO_END_FRACTION,
        PROBE_TEST_RATIO=PROBE_TEST_RATIO,
        COLLAPSE_THRESHOLD=COLLAPSE_THRESHOLD,
        NOT_RUN=NOT_RUN,
    )
    return re.sub(r"\n{3,}", "\n\n", page).strip() + "\n"
