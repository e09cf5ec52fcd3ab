import io
import pickle
import shutil
from functools import reduce

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from sklearn.linear_model import LogisticRegression

import evenhand
from evenhand.core.parameters.targets import Targets
from evenhand.core.reporting.figures import draw_figures
from evenhand.core.reporting.html import render_report
from evenhand.core.reporting.summary import format_summary

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def figures(metrics, embeddings):
    return draw_figures(metrics, embeddings)


@pytest.fixture(scope="module")
def report(metrics, figures):
    return render_report(metrics, figures)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


def open_page(browser, html):
    """Return the page and the URLs that it requested. Every request is aborted."""
    requests = []
    # Bypass the report's Content-Security-Policy, so that a request is recorded, not suppressed.
    page = browser.new_page(viewport={"width": 1280, "height": 800}, bypass_csp=True)
    page.route("**/*", lambda route: (requests.append(route.request.url), route.abort()))
    page.set_content(html, wait_until="load")
    return page, requests


@pytest.fixture(scope="module")
def page(browser, report):
    return open_page(browser, report)[0]


def check_displayed_estimates(page, metrics):
    """Assert that each estimate on `page` is the one in `metrics`, and return their paths."""
    cells = page.eval_on_selector_all(
        "[data-metric]", "cells => cells.map(c => [c.dataset.metric, c.textContent])"
    )
    for path, text in cells:
        keys = [int(key) if key.isdigit() else key for key in path.split(".")]
        expected = reduce(lambda value, key: value[key], keys, metrics)
        if expected is None:
            assert text == "undefined"
            continue
        tokens = [token for token in text.split() if token not in ("to", "▼")]
        displayed = [float(token[:-1]) / 100 if "%" in token else float(token) for token in tokens]
        assert displayed == pytest.approx(
            [expected[field] for field in ("value", "low", "high")], abs=5.01e-4
        )
        if "groups" in keys and keys[-1] == "impact_ratio":
            assert ("▼" in text) == (expected["value"] < 0.8)
    return {path for path, _ in cells}


def test_displayed_estimates_match_metrics(page, metrics):
    assert check_displayed_estimates(page, metrics) >= {
        "model.accuracy",
        "baseline.auc",
        "model.score_gap",
        "model.calibration.error",
        "model.groups.0.auc",
        "model.columns.sex.groups.1.calibration.observed_rate",
        "baseline.parity_gap",
        "model.groups.0.false_positive_rate",
        "model.columns.sex.groups.1.selection_rate",
        "model.unknown.selection_rate",
        "model.explanations.delta_fi",
        "leakage.representation.auc",
        "reconstruction.end_to_end.explanation_gap",
    }
    assert page.inner_text("#verdict") == metrics["verdict"]
    assert page.inner_text("#certified-gap") == f"{metrics['certificate']['certified_gap']:.3f}"


@pytest.mark.parametrize("grouping", ["separate", "both"])
def test_targets_name_columns_and_reference_groups(browser, evaluate, grouping):
    references = {"team": "<script>", "sex": "M"}
    metrics = evaluate(
        targets=Targets(min_impact_ratio=0.8, grouping=grouping, reference_groups=references)
    )
    page, _ = open_page(browser, render_report(metrics, draw_figures(metrics)))
    assert "model.intersections.parity_gap" in check_displayed_estimates(page, metrics)
    titles = ["team and sex together (against “<script>, M”)"] * (grouping == "both")
    titles += ["team (against “<script>”)", "sex (against “M”)"]
    rows = page.locator("#overview tr", has_text="at least 0.8")
    assert rows.locator("th").all_inner_texts() == [f"Impact ratio by {title}" for title in titles]
    assert rows.locator("[data-metric^=model] .value").all_inner_texts() == [
        f"{target['estimate']['value']:.3f}" for target in metrics["targets"]
    ]
    assert "  by sex (against “M”)" in format_summary(metrics)
    assert page.locator("script").count() == 0
    for figure in ("selection_rates", "calibration", "importance"):
        texts = page.locator(f"#figure-{figure} text").all_text_contents()
        assert "Other groups" not in texts
        assert figure == "importance" or "team: $x$" in texts


def test_report_makes_no_network_request(browser, report):
    assert open_page(browser, report)[1] == []
    control = report.replace("</body>", '<img src="http://127.0.0.1/pixel"></body>')
    assert open_page(browser, control)[1] == ["http://127.0.0.1/pixel"]


def test_names_are_escaped_in_tables_and_figures(page):
    assert page.locator("script, img, b").count() == 0
    groups = {"<script>, F", "$x$, F", "_rest, F"}
    assert groups <= set(page.locator("#groups th").all_inner_texts())
    for figure, names in [
        ("selection_rates", groups),
        ("calibration", groups),
        ("umap_representation", groups),
        ("importance", groups | {"$\\pay$", "<img src=x>"}),
    ]:
        assert names <= set(page.locator(f"#figure-{figure} text").all_text_contents())


def test_overview_fits_viewport_without_horizontal_overflow(page):
    recommendation = page.locator("#overview > #recommendation:last-child").bounding_box()
    assert recommendation["y"] + recommendation["height"] < 800
    assert "default targets" in page.inner_text("#overview")
    for width in (1280, 400):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.set_viewport_size({"width": 1280, "height": 800})


def test_report_is_deterministic_and_contains_all_figures(metrics, embeddings, report):
    assert render_report(metrics, draw_figures(metrics, embeddings)) == report
    assert report.count("<svg") == 8


def test_pickled_figure_saves_outside_style_context(figures):
    # Parsing this figure's `$\pay$` as mathtext would raise an error.
    buffer = io.BytesIO()
    pickle.loads(pickle.dumps(figures["importance"])).savefig(buffer, format="png")
    assert buffer.getvalue().startswith(b"\x89PNG")


def test_audit_html_repr_keeps_links_inside_iframe(browser):
    X, teams = np.arange(40.0)[:, None], ["<script>", "$x$"] * 20
    model = LogisticRegression().fit(X, X[:, 0] > 20)
    result = evenhand.audit(model, X, sensitive_features=teams, explain=False)
    page, requests = open_page(browser, result._repr_html_())
    frame = page.frame_locator("iframe")
    frame.get_by_role("link", name="Decisions by group").click()
    assert frame.locator("#groups tbody th").all_text_contents()[0].startswith("$x$")
    assert (frame.locator("#verdict").inner_text(), requests) == (result.verdict, [])
