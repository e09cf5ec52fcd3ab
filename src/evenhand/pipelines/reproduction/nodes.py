from __future__ import annotations

from typing import TYPE_CHECKING, Any

from evenhand.core.utils.cluster import use_cluster
from evenhand.hooks.configuration import load_parameters

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from evenhand.core.parameters.reproduction import ReproductionParameters


def run_experiments(
    parameters: ReproductionParameters, seed: int, device: str, scheduler: str | None
) -> dict[str, Any]:
    """Run the experiments. Each study uses its own environment, whichever one this run has."""
    from evenhand.reproduction.plan import STUDIES, reproduce

    studies = {study: load_parameters(study) for study in STUDIES}
    with use_cluster(scheduler):
        return reproduce(studies, parameters, seed, device)


def draw_results(results: dict[str, Any]) -> dict[str, Figure]:
    from evenhand.reproduction.figures import draw_figures
    from evenhand.reproduction.results import Results

    return draw_figures(Results(results))


def write_results(results: dict[str, Any]) -> str:
    from evenhand.reproduction.page import render_page
    from evenhand.reproduction.results import Results

    return render_page(Results(results))
