import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from evenhand.commands.main import main
from evenhand.core.data.periods import read_periods
from evenhand.core.evaluation.table_audit import audit_table
from evenhand.core.exceptions import InputError
from evenhand.core.parameters.audit import AuditParameters
from evenhand.core.parameters.targets import Targets
from evenhand.core.reporting.summary import format_summary

FIXTURES = Path(__file__).parents[1] / "fixtures"
SCENARIOS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "drift.py"))["SCENARIOS"]


def monitor_counts(counts):
    """Audit the (selected, total) of each (period, group) in `counts`."""
    rows = [(*key, int(i < k)) for key, (k, total) in counts.items() for i in range(total)]
    parameters = AuditParameters(decision="offer", favourable="1", sensitive="sex", period="wave")
    return audit_table(
        pd.DataFrame(rows, columns=["wave", "sex", "offer"]), parameters, Targets(), {}
    )


@pytest.mark.parametrize(
    "names",
    [
        ["2023-11", "2023-12", "2024-01"],
        ["Q3 2023", "Q4 2023", "Q1 2024"],
        ["2023Q4", "2024Q1", "2024Q2"],
        ["Q4-23", "Q1-24", "Q2-24"],
        ["11/2023", "2/2024", "10/2024"],
        ["January", "February", "April"],
        ["Spring 2023", "Fall 2023", "Spring 2024"],
        ["wave 2", "wave 10", "wave 11"],
        ["2019", "2020", "2021"],
    ],
)
def test_periods_are_ordered_by_time(names):
    periods = read_periods(pd.Series(names[::-1] * 5))
    assert (periods.names, periods.codes[:3].tolist()) == (names, [2, 1, 0])


def test_plain_labels_keep_order_of_appearance_or_of_categories():
    column = pd.Series(["before", "after"] * 5 + ["a remark"])
    assert read_periods(column).names == ["before", "after"]
    assert read_periods(column).codes[-1] == -1
    ordered = column.astype(pd.CategoricalDtype(["after", "before", "a remark"], ordered=True))
    assert read_periods(ordered).names == ["after", "before"]


def test_dates_are_grouped_by_unit():
    dates = pd.Series(pd.date_range("2023-11-01", "2024-04-30"))
    assert read_periods(dates.dt.strftime("%d/%m/%Y")).names[1:3] == ["2023-12", "2024-01"]
    assert read_periods(dates, "quarter").names == ["2023Q4", "2024Q1", "2024Q2"]
    assert read_periods(dates[:50]).names[0] == "2023-W44"
    with pytest.raises(InputError, match="gives 1 period"):
        read_periods(dates[:50], "year")


def test_falling_ratio_is_reported_with_its_trend():
    counts = {(wave, "M"): (500, 1000) for wave in range(6)}
    counts |= {(wave, "F"): (round(400 * 0.95**wave), 800) for wave in range(6)}
    metrics = monitor_counts(counts)
    (test,) = metrics["monitoring"]["tests"]
    assert test["trend"]["value"] == pytest.approx(-0.05, abs=0.002)
    ratios = [period["impact_ratio"]["value"] for period in metrics["monitoring"]["periods"]]
    assert ratios == pytest.approx(0.95 ** np.arange(6), abs=0.002)
    assert format_summary(metrics).startswith(
        "Drift: the selection rate of “F” relative to “M” fell"
    )


def test_small_period_cannot_be_derived_from_the_others():
    counts = {(wave, "M"): (20, 40) for wave in range(3)}
    metrics = monitor_counts(counts | {(0, "F"): (1, 2), (1, "F"): (5, 10), (2, "F"): (9, 30)})
    rates = [period["groups"][0]["selection_rate"] for period in metrics["monitoring"]["periods"]]
    assert [rate and rate["value"] for rate in rates] == [None, None, 0.3]


@pytest.mark.parametrize("selected", [0, 40])
def test_constant_decisions_have_no_drift_test(selected):
    counts = {(wave, "F"): (selected, 40) for wave in range(3)}
    counts |= {(wave, "M"): (40, 40) for wave in range(3)}
    assert monitor_counts(counts)["monitoring"]["p_value"] is None


@pytest.mark.parametrize(
    "title", [title for title, each in SCENARIOS.items() if each.ratios[0] == each.ratios[1]]
)
def test_drift_false_alarm_rate_is_controlled(title):
    # Two standard errors above 5%.
    assert SCENARIOS[title].simulate_alarm_rate(200) <= 0.08


def test_drift_test_detects_steady_change():
    assert SCENARIOS["The ratio falls steadily from 1 to 0.6"].simulate_alarm_rate(100) >= 0.9


def test_compare_lists_released_runs_and_audits_with_differing_parameters(tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("\n".join(["sex,offer", *["F,1", "F,0", "F,0", "M,1", "M,0"] * 20]))

    def invoke(*arguments):
        return CliRunner().invoke(main, list(map(str, arguments)))

    audits = [tmp_path / "strict", tmp_path / "loose"]
    for directory, limit in zip(audits, (0.01, 0.5), strict=True):
        options = ["--decision=offer", "--favourable=1", "--sensitive=sex", "--out", directory]
        invoke("audit", table, *options, "--max-parity-gap", limit)
    assert invoke("compare", *audits, "--out", tmp_path / "out").exit_code == 0
    comparison = json.loads((tmp_path / "out" / "metrics.json").read_bytes())
    assert comparison["parameters"] == {"targets.max_parity_gap": [0.01, 0.5]}

    runs = sorted(FIXTURES.glob("format_*/release/run"))
    result = invoke("compare", *runs, audits[0], "--out", tmp_path / "out")
    assert result.exit_code == 0, result.output
    assert "format_1/release/run" in result.output
    assert "targets.grouping" not in result.output  # Each has the default, which only runs store.
    assert "versions.evenhand" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "no comparison wrote" in invoke("compare", *audits, "--out", audits[0]).output
    assert "holds no metrics.json" in invoke("compare", tmp_path, *audits, "--out", "x").output
    assert invoke("compare", audits[0], "--out", tmp_path / "out").exit_code == 2
