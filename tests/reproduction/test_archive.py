"""The committed results in docs/reproduction/results. No test here loads a dataset."""

import re
from pathlib import Path

import pytest

from evenhand.core.parameters.reproduction import ReproductionParameters
from evenhand.hooks.configuration import load_parameters
from evenhand.reproduction.page import render_page
from evenhand.reproduction.plan import STUDIES, reproduce
from evenhand.reproduction.results import Results

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def archived_results(tmp_path_factory):
    studies = {study: load_parameters(study) for study in STUDIES}
    output_directory = tmp_path_factory.mktemp("output")
    parameters = ReproductionParameters(
        run=[], output=str(output_directory), docs=str(DOCS_DIRECTORY)
    )
    return Results(reproduce(studies, parameters, 0))


def test_every_archived_result_matches_its_config_digest(archived_results):
    paths = (DOCS_DIRECTORY / "reproduction" / "results").glob("*/*.json")
    experiments = [f"{path.parent.name}/{path.stem}" for path in paths]
    assert len(experiments) >= 22
    assert [name for name in experiments if not archived_results.has_experiment(name)] == []


def test_committed_page_matches_archived_results(archived_results):
    def remove_stale_markers(page):
        """Remove the markers and their legend, which change with any edit of the source code."""
        return re.sub(r"^‡.*\n| ‡", "", page, flags=re.MULTILINE)

    expected = (DOCS_DIRECTORY / "reproduction.md").read_text(encoding="utf-8")
    assert remove_stale_markers(render_page(archived_results)) == remove_stale_markers(expected)
