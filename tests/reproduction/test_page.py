import json
import re
from importlib.util import find_spec

import numpy as np
import pytest

from evenhand.reproduction import paper_values, reconstruction, sweeps
from evenhand.reproduction.baselines import BASELINES, BaselineConfig
from evenhand.reproduction.claims import NO, UNCLEAR, YES, assess_lower, evaluate_synthetic_claims
from evenhand.reproduction.figures import draw_figures
from evenhand.reproduction.page import render_page
from evenhand.reproduction.plan import Plan, reproduce
from evenhand.reproduction.results import Mean, Results

SYNTHETIC_EXPERIMENTS = "published/table_1+published/table_2+published/figure_4+direct/changes"


def run_nearest_mean_probe(fit_values, fit_groups, values, groups, **options):
    means = np.array([fit_values[fit_groups == group].mean(0) for group in (0, 1)])
    predictions = np.square(values[:, None] - means).sum(-1).argmin(1)
    return {"probes": {"nearest mean": {"accuracy": float(np.mean(predictions == groups))}}}


@pytest.fixture(scope="module")
def results_data(studies, make_parameters, tmp_path_factory):
    """Return results with stubs for the probe and UMAP, which are tested separately."""
    patterns = f"{SYNTHETIC_EXPERIMENTS}+default/compas+default/bank+default/rebuild_dutch"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sweeps, "measure_leakage", run_nearest_mean_probe)
        patch.setattr(reconstruction, "compute_umap_embedding", lambda values, seed: values[:, -2:])
        parameters = make_parameters(
            tmp_path_factory.mktemp("results"), patterns, umap_rows=50, beta_4=[]
        )
        return json.loads(json.dumps(reproduce(studies, parameters, 0), allow_nan=False))


def test_page_shows_measured_and_published_values(results_data):
    page = render_page(Results(results_data))
    filters = {"recipe": "published", "neighbours": 4, "bias": 0.5, **paper_values.FULL._asdict()}
    first, second = (
        100 * record["accuracy"]
        for record in results_data["records"]
        if filters.items() <= record.items()
    )
    expected = f"{(first + second) / 2:.1f} ± {abs(first - second) / 2:.1f}"
    assert re.search(
        rf"^\| 12 \| yes \| 0.1 \| yes \| yes \| 53 \| 61 \| .* \| {expected}", page, re.M
    )
    assert "| Dutch | Feature-specific | 79.66 |" in page and "45.74, 48.23, 57.58" in page
    assert "| `bank` | 0.0 | not run | not run |" in page
    assert "cut to 4 steps" in page and not re.findall(r".*\bnan\b.*", page)


def test_page_links_exactly_the_drawn_figures(results_data):
    results = Results(results_data)
    linked_files = re.findall(r"\(reproduction/(.+\.png)\)", render_page(results))
    assert len(linked_files) == 6 and set(linked_files) == set(draw_figures(results))


def test_trade_off_legend_names_classifier_and_its_targets(results_data):
    figures = draw_figures(Results(results_data)).values()
    labels = {text.get_text() for each in figures for key in each.legends for text in key.texts}
    assert "FairClassifier: parity targets 0.01 to 0.1" in labels


def test_page_without_results_has_no_claims(studies, make_parameters, tmp_path):
    results = Results(reproduce(studies, make_parameters(tmp_path, []), 0))
    page = render_page(results)
    assert draw_figures(results) == {}
    assert "| Claim |" not in page and "![" not in page and page.count("*Not run.*") > 10


def test_claim_verdict_depends_on_measurements(results_data):
    def evaluate_first_claim(**scores):
        records = [record | scores for record in results_data["records"]]
        return next(
            evaluate_synthetic_claims(Results(results_data | {"records": records}), "published")
        )

    passing_scores = {"accuracy": 0.62, "attribute_accuracy": 0.51, "selection_rate": 0.5}
    assert evaluate_first_claim(**passing_scores).verdict == YES
    assert evaluate_first_claim(**passing_scores | {"attribute_accuracy": 0.6}).verdict == NO
    collapsed = evaluate_first_claim(**passing_scores | {"accuracy": 0.5, "selection_rate": 1.0})
    assert collapsed.verdict == NO and "2 of 2 models give one decision" in collapsed.evidence
    assert assess_lower(Mean(0.50, 0.01), Mean(0.52, 0.01)) == UNCLEAR


@pytest.mark.filterwarnings("ignore::DeprecationWarning:fairlearn")
@pytest.mark.skipif(find_spec("fairlearn") is None, reason="Fairlearn is optional.")
def test_reductions_bound_reduces_parity_gap(studies, make_parameters, tmp_path):
    plan = Plan(studies, make_parameters(tmp_path, [], test_rows=2000), 0)
    job = plan.make_jobs("default/bank")[0]
    task = BaselineConfig(
        seed=0, encoding=job.task.recipe.encoding, bounds=(0.01, 1), alphas=(1,), steps=2
    )
    records = BASELINES.function(job.dataset_spec.dataset, task)
    assert len(records) == 6 and len({record["peer"] for record in records}) == 2
    tight, loose = (record["parity_gap"] for record in records[:2])
    assert tight < loose
