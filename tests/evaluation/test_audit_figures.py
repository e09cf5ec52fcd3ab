"""Comparisons, scores, Local Law 144, weights, group probabilities and the other tasks."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from fairlearn.metrics import MetricFrame, false_positive_rate, selection_rate, true_positive_rate
from openpyxl import load_workbook
from pydantic import TypeAdapter
from scipy import stats
from sklearn.metrics import roc_auc_score

from evenhand.commands.main import main
from evenhand.core.evaluation.results import AuditMetrics
from evenhand.core.evaluation.table_audit import audit_table
from evenhand.core.exceptions import EvenhandWarning, InputError
from evenhand.core.metrics.significance import adjust_p_values
from evenhand.core.parameters.audit import AuditParameters
from evenhand.core.parameters.targets import Targets
from evenhand.core.reporting.summary import format_summary

DECISION = {"decision": "offer", "favourable": "1", "sensitive": ["race"]}
LABEL = {"label": "repaid", "label_favourable": "1"}


def make_table(**counts):
    """Return rows for each group's (selected, total) in `counts`."""
    rows = [(name, int(i < k)) for name, (k, total) in counts.items() for i in range(total)]
    return pd.DataFrame(rows, columns=["race", "offer"])


def make_scored_table(row_count=600, seed=0):
    rng = np.random.default_rng(seed)
    race = rng.choice(["A", "B", "C"], row_count)
    probability = rng.beta(2, np.where(race == "B", 3, 2))
    return pd.DataFrame(
        {
            "race": race,
            "sex": rng.choice(["F", "M"], row_count),
            "probability": probability,
            "points": np.round(300 + 500 * probability),
            "offer": (probability > 0.55).astype(int),
            "repaid": (rng.random(row_count) < probability).astype(int),
            "weight": rng.integers(1, 5, row_count),
        }
    )


def run_audit(table, targets=None, **options):
    metrics = audit_table(table, AuditParameters().apply_options(options), targets or Targets(), {})
    TypeAdapter(AuditMetrics).validate_json(json.dumps(metrics, allow_nan=False), extra="forbid")
    return metrics


def index_comparisons(metrics):
    return {each["group"]: each for each in metrics["model"]["comparisons"]}


def get_summary(metrics):
    return " ".join(format_summary(metrics).split())


def test_comparisons_match_solasai_examples():
    table = make_table(White=(1854, 3623), Black=(141, 340), Other=(9, 20))
    comparisons = index_comparisons(run_audit(table, **DECISION))
    black, other = comparisons["Black"], comparisons["Other"]
    assert (black["reference"], black["count"], black["selected"]) == ("White", 340, 141)
    assert black["impact_ratio"]["value"] == pytest.approx(0.810399, abs=5e-7)
    assert (round(black["shortfall"], 1), round(black["p_value"], 3)) == (33.0, 0.001)
    assert black["standardized_mean_difference"] is None
    assert not black["adverse_impact"]
    assert other["impact_ratio"]["value"] == pytest.approx(0.879369, abs=5e-7)
    assert round(other["p_value"], 3) == 0.657


def test_selection_table_matches_new_york_city_example():
    table = make_table(Male=(667, 1390), Female=(555, 1181), Unknown=(100, 250))
    (result,) = run_audit(table, **DECISION)["impact_tables"]
    assert [round(row["impact_ratio"], 3) for row in result["groups"]] == [0.979, 1]
    assert result["unknown"] == 250


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cut": {"score": "median"}},
        {"decision": "score", "cut": {"score": "median"}, "favourable": ">median"},
    ],
)
def test_scoring_table_matches_new_york_city_example(options):
    table = make_table(Male=(50, 92), Female=(34, 76))
    table["score"] = 100 * table["offer"] + np.arange(len(table)) % 50
    metrics = run_audit(table, score="score", sensitive=["race"], **options)
    female, male = metrics["impact_tables"][-1]["groups"]
    assert (female["selected"], male["selected"], round(female["impact_ratio"], 2)) == (
        34,
        50,
        0.82,
    )
    assert metrics["model"]["impact_ratio"]["value"] == pytest.approx(female["impact_ratio"])


def test_four_fifths_rule_flags_only_first_eeoc_example():
    table = make_table(White=(1200, 2000), A=(900, 2000), B=(960, 2000), C=(1020, 2000))
    comparisons = run_audit(table, **DECISION)["model"]["comparisons"]
    assert [c["impact_ratio"]["value"] for c in comparisons] == pytest.approx([0.75, 0.8, 0.85])
    assert [c["adverse_impact"] for c in comparisons] == [True, False, False]


def test_summary_starts_with_significant_disparity_despite_wide_interval():
    table = make_table(White=(41, 68), Black=(9, 27), Hispanic=(6, 23))
    assert "significant disparity: “Hispanic”" in get_summary(run_audit(table, **DECISION))[:200]
    metrics = run_audit(table, Targets(min_impact_ratio=0.8), **DECISION)
    summary = get_summary(metrics)
    assert summary.startswith("Large and statistically significant disparity: “Hispanic” is")
    assert metrics["verdict"] == "inconclusive"
    assert "0.43 times" in summary
    assert "p = 0.007" in summary
    assert "could be chance" not in summary
    assert "Recommendation: Review" in summary


def test_significance_allows_for_repeated_rows_and_weights():
    table = make_table(White=(12, 20), Black=(7, 20)).reset_index(names="person")
    p_value = index_comparisons(run_audit(table, **DECISION))["Black"]["p_value"]
    repeated = index_comparisons(run_audit(pd.concat([table] * 10), id="person", **DECISION))
    weighted = index_comparisons(run_audit(table.assign(w=1000), weight="w", **DECISION))
    assert repeated["Black"]["p_value"] == pytest.approx(p_value)
    assert weighted["Black"]["p_value"] == pytest.approx(p_value)


def test_significance_allows_for_number_of_groups():
    table = make_table(A=(30, 50), B=(18, 50), **dict.fromkeys("CDEF", (24, 50)))
    metrics = run_audit(table, **DECISION)
    comparison = index_comparisons(metrics)["B"]
    assert comparison["p_value"] < 0.05 < comparison["adjusted_p_value"]
    assert comparison["adjusted_p_value"] == pytest.approx(15 * comparison["p_value"])
    assert get_summary(metrics).startswith("Large and significant when tested alone")
    assert adjust_p_values([0.04, 0.01, 0.03], 3) == pytest.approx([0.06, 0.03, 0.06])


def test_min_group_fraction_lists_small_group_and_excludes_it():
    table = make_table(A=(5000, 10_000), B=(4950, 10_000), Low=(20, 300), High=(290, 300))
    assert run_audit(table, **DECISION)["verdict"] == "missed"
    metrics = run_audit(table, min_group_fraction=0.02, **DECISION)
    low = index_comparisons(metrics)["Low"]
    assert (metrics["verdict"], low["reference"], low["selected"]) == ("met", "A", 20)
    assert low["excluded"] and not low["adverse_impact"]
    assert [row["rate"] for row in metrics["impact_tables"][0]["groups"] if row["excluded"]] == [
        290 / 300,
        20 / 300,
    ]


def test_named_reference_applies_to_comparisons_but_not_to_impact_tables():
    table = make_table(A=(60, 100), B=(30, 100), Rare=(1, 4))
    metrics = run_audit(table, Targets(reference_groups={"race": "B"}), **DECISION)
    (comparison,) = metrics["model"]["comparisons"]
    assert (comparison["impact_ratio"]["value"], comparison["shortfall"]) == (2, -30)
    rows = metrics["impact_tables"][0]["groups"]
    assert [(r["impact_ratio"], r["selected"]) for r in rows] == [(1, 60), (0.5, 30), (None, None)]


@pytest.mark.parametrize("name", ["probability", "points"])
def test_score_figures_match_reference_libraries(name):
    table = make_scored_table()
    metrics = run_audit(table, score=name, **DECISION | LABEL | {"sensitive": ["race", "sex"]})
    model, comparison = metrics["model"], index_comparisons(metrics)["B"]
    own, reference = (table[table["race"] == g] for g in ("B", comparison["reference"]))
    expected = 100 * (reference[name].mean() - own[name].mean()) / table[name].std()
    assert comparison["standardized_mean_difference"] == pytest.approx(expected)
    assert comparison["score_p_value"] == pytest.approx(
        stats.ttest_ind(own[name], reference[name]).pvalue
    )
    assert model["auc"]["value"] == pytest.approx(roc_auc_score(table["repaid"], table[name]))
    group_auc = model["columns"]["race"]["groups"][1]["auc"]["value"]
    assert group_auc == pytest.approx(roc_auc_score(own["repaid"], own[name]))
    assert (model["calibration_error"] is None) == (name == "points")
    assert bool(metrics["scores"]["outcome_bands"]) == (name == "points")
    for cutoff in metrics["scores"]["cutoffs"]:
        rates = (table[name] > cutoff["cutoff"]).groupby(table["race"]).mean()
        ratios = [g["impact_ratio"] for g in cutoff["groups"] if g["column"] == "race"]
        assert ratios == pytest.approx((rates / rates.max()).tolist())
    assert [len(table["groups"]) for table in metrics["impact_tables"]] == [3, 2, 6] * 2


def test_risk_score_is_reversed_to_match_decisions():
    table = make_scored_table().assign(risk=lambda frame: 1 - frame["probability"])
    expected, actual = (
        run_audit(table, score=n, **DECISION | LABEL) for n in ("probability", "risk")
    )
    assert actual["scores"]["direction"] == "lower"
    for key in ("auc", "calibration_error", "score_gap"):
        assert actual["model"][key] == pytest.approx(expected["model"][key])
    assert actual["impact_tables"] == expected["impact_tables"]


@pytest.mark.parametrize("direction", [None, "lower"])
def test_risk_score_without_decisions_is_reported_as_reversed(direction):
    table = make_scored_table().assign(risk=lambda frame: 1 - frame["probability"])
    metrics = run_audit(table, score="risk", score_direction=direction, sensitive="race", **LABEL)
    assert ("looks reversed" in format_summary(metrics)) == (direction is None)


def test_blank_score_keeps_row_in_selection_rates():
    table = make_scored_table()
    table.loc[:99, "points"] = np.nan
    metrics, scored = run_audit(table, score="points", **DECISION | LABEL), table.dropna()
    assert metrics["model"]["parity_gap"] == run_audit(table, **DECISION)["model"]["parity_gap"]
    assert metrics["scores"]["unscored_rows"] == 100
    auc = roc_auc_score(scored["repaid"], scored["points"])
    assert metrics["model"]["auc"]["value"] == pytest.approx(auc)


@pytest.mark.parametrize("seed", range(3))
def test_weighted_rates_equal_fairlearn_metric_frame(seed):
    table = make_scored_table(seed=seed)
    functions = [selection_rate, true_positive_rate, false_positive_rate]
    expected = MetricFrame(
        metrics={function.__name__: function for function in functions},
        y_true=table["repaid"],
        y_pred=table["offer"],
        sensitive_features=table["race"],
        sample_params={f.__name__: {"sample_weight": table["weight"]} for f in functions},
    )
    metrics = run_audit(table, weight="weight", score="points", **DECISION | LABEL)
    for name, rates in expected.by_group.items():
        actual = [group[name]["value"] for group in metrics["model"]["groups"]]
        assert actual == pytest.approx(rates.tolist())
    ratio = index_comparisons(metrics)["B"]["impact_ratio"]["value"]
    assert ratio == pytest.approx(expected.ratio()["selection_rate"])
    assert metrics["scores"]["median"] == table["points"].repeat(table["weight"]).median()


def test_certain_group_probabilities_equal_sensitive_column():
    table = make_scored_table()
    table = table.join(pd.get_dummies(table["race"], prefix="p", dtype=float))
    expected = run_audit(table, **DECISION | LABEL)["model"]
    probabilities = {"sensitive": [], "group_probability": {g: f"p_{g}" for g in "ABC"}}
    actual = run_audit(table, **DECISION | LABEL | probabilities)["model"]
    for key in ("rows", "accuracy", "parity_gap", "odds_gap"):
        assert actual[key] == pytest.approx(expected[key])
    for key in ("count", "p_value", "shortfall"):
        assert [c[key] for c in actual["comparisons"]] == [c[key] for c in expected["comparisons"]]


def test_group_probabilities_state_bias_and_are_not_met_on_it():
    rng = np.random.default_rng(0)
    probability = rng.uniform(0.2, 0.8, 30_000)
    is_member = rng.random(len(probability)) < probability
    offer = rng.random(len(probability)) < np.where(is_member, 0.4, 0.6)
    table = pd.DataFrame({"p": probability, "offer": offer.astype(int)})
    metrics = run_audit(table, decision="offer", favourable="1", group_probability={"A": "p"})
    model, member = metrics["model"], metrics["model"]["groups"][0]
    assert member["selection_rate"]["value"] == pytest.approx(
        np.average(offer, weights=probability)
    )
    assert (member["count"], model["rows"]) == (round(probability.sum()), len(table))
    assert model["parity_gap"]["high"] < 0.05
    assert metrics["group_probabilities"]["linear_parity_gap"] == pytest.approx(0.2, abs=0.05)
    assert metrics["verdict"] == "inconclusive"
    assert "This estimator is biased" in get_summary(metrics)


def test_multiclass_and_regression_gaps_match_definitions():
    table = make_scored_table()
    table["tier"] = pd.cut(table["probability"], 3, labels=["low", "mid", "high"]).astype(str)
    table["truth"] = table["tier"].where(table["weight"] > 1, "mid")
    model = run_audit(table, task="multiclass", decision="tier", label="truth", sensitive="sex")[
        "model"
    ]
    rates = pd.crosstab(table["sex"], table["tier"], normalize="index")
    assert model["parity_gap"]["value"] == pytest.approx((rates.max() - rates.min()).max())
    assert model["accuracy"]["value"] == pytest.approx((table["tier"] == table["truth"]).mean())
    model = run_audit(table, task="regression", score="points", sensitive="sex")["model"]
    female, male = (points for _, points in table["points"].groupby(table["sex"]))
    assert model["parity_gap"]["value"] == pytest.approx(stats.ks_2samp(female, male).statistic)
    assert model["mean_gap"]["value"] == pytest.approx(abs(female.mean() - male.mean()))


def test_multiclass_audit_warns_of_two_spellings_of_class():
    table = make_scored_table()
    table["tier"] = table["race"].replace("B", "Tier B")
    with pytest.warns(EvenhandWarning, match="class 'Tier B', and only data.label has 'B'"):
        run_audit(table, task="multiclass", decision="tier", label="race", sensitive="sex")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "multiclass", "favourable": [], "decision": "blank"}, "blank in every row"),
        ({"decision": None}, "data.decision is required, or else data.score"),
        ({"score": "blank"}, "data.score needs"),
        ({"score_direction": "lower"}, "data.score_direction needs data.score"),
        ({"decision": None, "score": "points"}, "there is no data.decision"),
        ({"min_group_fraction": 2}, "min_group_fraction"),
        ({"group_probability": {"A": "probability"}}, "replaces data.sensitive"),
        (
            {"sensitive": [], "group_probability": {"A": "probability", "B": "repaid"}},
            "more than 1",
        ),
        ({"task": "regression"}, "data.favourable does not apply to the regression task"),
        ({"task": "multiclass", "favourable": [], "period": "sex"}, "data.period does not apply"),
    ],
)
def test_invalid_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        run_audit(make_scored_table().assign(blank=np.nan), **DECISION | options)


def test_command_reads_config_and_writes_text_as_text(tmp_path):
    table = make_scored_table().replace({"race": {"B": "=1+1", "C": "<b>C"}})
    table.assign(month=[f"2024-{1 + i % 4:02}" for i in range(len(table))]).to_csv(
        tmp_path / "table.csv", index=False
    )
    (tmp_path / "audit.yml").write_text(
        "data: {score: points, sensitive: race, period: month, min_group_fraction: 0.02}"
    )
    options = ["--config", tmp_path / "audit.yml", "--cut", "points=median", "--out", tmp_path]
    result = CliRunner().invoke(main, ["audit", *map(str, [tmp_path / "table.csv", *options])])
    assert result.exit_code == 0, result.output
    book = load_workbook(tmp_path / "tables.xlsx")
    assert {"Comparisons", "Scoring rates", "Cut-offs", "Periods", "Drift"} <= {*book.sheetnames}
    cells = [cell for sheet in book for row in sheet.iter_rows() for cell in row]
    assert {cell.data_type for cell in cells if cell.value == "=1+1"} == {"s"}
    assert "<b>" not in (tmp_path / "report.html").read_text(encoding="utf-8")
