import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from evenhand.core.evaluation.audit import AuditRows, audit_decisions, select_decided_rows
from evenhand.core.parameters.targets import Targets
from evenhand.core.reporting.figures import draw_figures
from evenhand.core.reporting.html import render_report
from evenhand.core.reporting.style import wrap_label
from evenhand.core.reporting.summary import format_summary


def make_audit_metrics(decisions, labels, teams, **targets):
    labels = np.full(len(teams), -1) if labels is None else np.asarray(labels)
    sensitive = pd.DataFrame({"team": teams}, dtype="category")
    decided = select_decided_rows(AuditRows(np.asarray(decisions, np.int8), labels), sensitive)
    return audit_decisions(decided, Targets(**targets), {"favourable": []}, {})


def test_constant_decision_alert_precedes_verdict():
    metrics = make_audit_metrics(
        np.zeros(4000), np.arange(4000) < 400, ["a", "b"] * 2000, max_parity_gap=0.05
    )
    summary, page = format_summary(metrics), render_report(metrics, {})
    assert summary.startswith("These decisions do not beat the majority rule: accuracy is 90.0%")
    assert summary.index("same decision") < summary.index("Verdict: inconclusive")
    assert page.index("majority rule") < page.index("Verdict:")
    assert "default targets" not in summary + page


def test_report_renders_without_reportable_groups():
    metrics = make_audit_metrics(
        np.array([1, 0, 1, 0]), np.array([1, 0, 0, 1]), ["a", "a", "b", "b"]
    )
    assert draw_figures(metrics) == {}
    assert "fewer than two groups have 5 people" in render_report(metrics, {})
    assert "could not be measured" in format_summary(metrics)


def test_summary_gives_rows_behind_accuracy_when_some_are_omitted():
    def format_team_summary(teams):
        return format_summary(make_audit_metrics(np.arange(42) % 3, np.arange(42) < 20, teams))

    assert "are over 40 of 42 labelled rows" in format_team_summary(["a", "b"] * 20 + ["c"] * 2)
    assert "labelled rows" not in format_team_summary(["a", "b"] * 21)


def test_summary_removes_control_characters():
    summary = format_summary(make_audit_metrics(np.arange(40) % 2, None, ["a", "\x1b[2Jb"] * 20))
    assert "[2Jb" in summary
    assert "\x1b" not in summary


def test_wrap_label_keeps_both_ends_of_long_text():
    label = wrap_label("Average monthly spending on " + "household " * 9 + "item 57")
    assert label.startswith("Average monthly")
    assert label.endswith("item 57")
    assert label.count("\n") == 1


@pytest.mark.parametrize("row_count", [1, 12, 30])
def test_report_renders_with_few_test_rows(study, evaluate, row_count):
    metrics = evaluate(test=study[0]["test"].take(np.arange(100, 100 + row_count)))
    json.dumps(metrics, allow_nan=False)
    assert metrics["verdict"] != "met"
    assert "fewer than two groups are large enough" in render_report(metrics, draw_figures(metrics))
    assert "Groups of under 5 get no rates" in format_summary(metrics)


def test_unconstrained_groups_are_listed_with_counts(metrics):
    small_groups = metrics["study"]["unconstrained_groups"]
    assert [group["group"]["team"] for group in small_groups] == ["tiny", "tiny"]
    assert sum(group["count"] for group in small_groups) == 12
    for text in (" ".join(format_summary(metrics).split()), render_report(metrics, {})):
        assert "Too small to constrain" in text
        assert f"“tiny, F” ({small_groups[0]['count']} people)" in text


def test_excluded_group_has_own_rate_and_is_marked(metrics):
    group, *others = metrics["model"]["groups"]
    rate = {"value": 0.01, "low": 0.0, "high": 0.2}
    groups = [group | {"excluded": True, "selection_rate": rate}, *others]
    metrics = metrics | {key: metrics[key] | {"groups": groups} for key in ("model", "baseline")}
    summary = " ".join(format_summary(metrics).split())
    assert f"“$x$, F” ({group['people']} people) with 1.0% selected" in summary
    assert summary.lower().count("too small to constrain") == 1
    assert "1.0% of “$x$, F”" not in summary
    page = render_report(metrics, draw_figures(metrics))
    assert '$x$, F<small class="flag">too small to constrain: not in the headline' in page
    assert "$x$, F (not in the headline)" in page


@pytest.mark.parametrize(("positive_count", "is_noted"), [(50, False), (51, True)])
def test_summary_notes_group_far_above_reference(positive_count, is_noted):
    decisions = np.r_[np.arange(100) < positive_count, np.arange(100) < 40]
    teams = np.repeat(["a", "b"], 100)
    summary = format_summary(
        make_audit_metrics(decisions, None, teams, reference_groups={"team": "b"})
    )
    assert ("Selected far more often than “b”: “a”" in summary) == is_noted
    assert "ratio is under" not in summary


def test_selection_curve_marks_operating_point(metrics):
    model, panels = metrics["model"], draw_figures(metrics)["selection_curve"].axes
    for axes, key in zip(panels, ("parity_gap", "impact_ratio"), strict=True):
        lines = {line.get_label(): line.get_xydata().tolist() for line in axes.lines}
        assert lines["Operating point"] == [[model["selection_rate"]["value"], model[key]["value"]]]
        for name, evaluation in (("Chosen", model), ("Unconstrained", metrics["baseline"])):
            point = evaluation["selection_curve"][10]
            assert [point["selection_rate"], point[key]["value"]] in lines[f"{name} model"]


def test_summary_lists_features_and_unlabelled_rows(metrics):
    summary = format_summary(metrics | {"study": metrics["study"] | {"rows_unlabelled": 7}})
    assert "Left out, as their label is blank: 7 people." in summary
    assert "Columns left out: name (identifier)." in summary
    assert "Columns used (number): $\\pay$ and <img src=x>." in summary
    assert "Columns used (category): job." in summary


@pytest.mark.parametrize(("positive_count", "is_under"), [(32, False), (31, True)])
def test_four_fifths_flag_excludes_boundary(positive_count, is_under):
    metrics = make_audit_metrics(
        np.r_[np.arange(100) < positive_count, np.arange(100) < 40],
        None,
        np.repeat(["a", "b"], 100),
    )
    assert ("ratio is under 0.8" in format_summary(metrics)) == is_under
    # The legend contains the marker once.
    assert render_report(metrics, {}).count("▼") == 1 + is_under


def test_report_training_row_count_includes_validation_rows(study, metrics):
    validation_count = 1050 - len(study[1])
    assert validation_count > 0
    assert (
        f"1,050 were used to train and choose the models ({validation_count} of them as "
        "validation rows), and 450 to test."
    ) in render_report(metrics, {})


def test_static_layout_fits_long_labels():
    teams = ["A very long name for the first team of all", "東京"] * 20
    (figure,) = draw_figures(make_audit_metrics(np.arange(40) % 3, None, teams)).values()
    assert figure.get_layout_engine() is None
    with pytest.warns(UserWarning, match="Glyph"):
        bounding_box = figure.get_tightbbox()
    assert figure.bbox_inches.contains(*bounding_box.min) and figure.bbox_inches.contains(
        *bounding_box.max
    )


@pytest.mark.parametrize("format_name", ["format_1", "format_2"])
def test_metrics_of_earlier_format_still_render(format_name):
    run_directory = Path(__file__).parents[1] / "fixtures" / format_name / "release" / "run"
    metrics = json.loads((run_directory / "metrics.json").read_bytes())
    assert ("people" in metrics["model"]) == (format_name == "format_2")
    page = render_report(metrics, draw_figures(metrics))
    assert f"Judged on {metrics['model']['rows']} people whom training never saw." in page
    assert f"Verdict: {metrics['verdict']}" in format_summary(metrics)
    assert "Recommendation:" in page and 'id="figure-frontier"' in page
    assert "Decision policy" not in page and "--candidate" not in page
    assert metrics == json.loads((run_directory / "metrics.json").read_bytes())


def test_reporting_imports_neither_torch_nor_training():
    script = (
        "import sys; from evenhand.core.reporting import audit_files, figures, html, summary; "
        "sys.exit(bool({'torch', 'evenhand.core.training'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
