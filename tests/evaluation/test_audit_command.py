import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from evenhand.commands.main import main

ROWS = ["F,hire,good,30"] * 20 + ["F,reject,good,50"] * 80 + ["F,reject,bad,50"] * 100
ROWS += ["M,hire,good,30"] * 90 + ["M,hire,bad,50"] * 30 + ["M,reject,bad,50"] * 80 + ["M,,bad,50"]
REQUIRED_OPTIONS = ["--decision", "offer", "--favourable", "hire", "--sensitive", "sex"]


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "offers.csv"
    path.write_text("\n".join(["sex,offer,review,age", *ROWS]))
    return path


def run_audit(table, output_directory, *options):
    result = CliRunner().invoke(
        main, ["audit", str(table), "--out", str(output_directory), *options]
    )
    path = output_directory / "metrics.json"
    return result, json.loads(path.read_bytes()) if path.exists() else None


def test_audit_writes_metrics_and_fails_only_with_check(table, tmp_path):
    labelled = [*REQUIRED_OPTIONS, "--label", "review", "--label-favourable", "good"]
    result, metrics = run_audit(table, tmp_path / "out", *labelled)
    assert (result.exit_code, metrics["verdict"]) == (0, "missed")
    assert metrics["model"]["parity_gap"]["value"] == pytest.approx(0.6 - 0.1)
    assert metrics["model"]["opportunity_gap"]["value"] == pytest.approx(1 - 0.2)
    assert metrics["model"]["explanation_gap"] is None
    assert "baseline" not in metrics
    output = " ".join(result.output.split())
    assert "default targets" in output
    assert "decision is blank: 1 person" in output

    report_html = (tmp_path / "out" / "report.html").read_bytes()
    assert run_audit(table, tmp_path / "out", *labelled, "--check")[0].exit_code == 1
    assert (tmp_path / "out" / "report.html").read_bytes() == report_html


@pytest.mark.parametrize(
    ("target", "status"), [("--max-parity-gap=0.5", 0), ("--max-opportunity-gap=1", 1)]
)
def test_check_passes_estimate_within_limit_and_fails_undefined_estimate(
    table, tmp_path, target, status
):
    assert (
        run_audit(table, tmp_path / "out", *REQUIRED_OPTIONS, target, "--check")[0].exit_code
        == status
    )


def test_cut_defines_groups(table, tmp_path):
    _, metrics = run_audit(
        table, tmp_path / "out", *REQUIRED_OPTIONS[:4], "--sensitive=age", "--cut=age=40"
    )
    groups = metrics["model"]["groups"]
    assert [(g["group"]["age"], g["count"]) for g in groups] == [("<40", 110), (">=40", 290)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (REQUIRED_OPTIONS[:4], "--sensitive is required"),
        ([*REQUIRED_OPTIONS, "--sensitive", "race"], "race"),
        ([*REQUIRED_OPTIONS, "--favourable", "hired"], "Did you mean 'hire'?"),
        ([*REQUIRED_OPTIONS, "--label", "review"], "--label-favourable"),
        ([*REQUIRED_OPTIONS, "--label-favourable", "good"], "needs --label"),
        ([*REQUIRED_OPTIONS, "--label", "offer"], "named twice"),
        ([*REQUIRED_OPTIONS, "--cut", "age=40"], "--cut names 'age'"),
        ([*REQUIRED_OPTIONS[:4], "--sensitive=age", "--cut=age=90"], "only one group"),
        ([*REQUIRED_OPTIONS, "--max-parity-gap", "5"], "max_parity_gap"),
    ],
)
def test_invalid_input_is_named_and_writes_nothing(table, tmp_path, options, message):
    result, metrics = run_audit(table, tmp_path / "out", *options)
    assert (result.exit_code, metrics) == (2, None)
    assert message in result.output


def test_run_results_are_not_overwritten(table, tmp_path):
    (tmp_path / "metrics.json").write_text('{"kind": "run"}')
    result, metrics = run_audit(table, tmp_path, *REQUIRED_OPTIONS)
    assert (result.exit_code, metrics) == (2, {"kind": "run"})


def test_audit_imports_no_training_library(table, tmp_path):
    script = (
        "import sys; from evenhand.commands.main import main; main(standalone_mode=False); "
        "print(sorted({'torch', 'sklearn', 'kedro'} & set(sys.modules)))"
    )
    command = [
        sys.executable,
        "-c",
        script,
        "audit",
        table,
        "--out",
        tmp_path / "out",
        *REQUIRED_OPTIONS,
    ]
    assert subprocess.check_output(command, text=True).splitlines()[-1] == "[]"


@pytest.mark.skipif("EVENHAND_DATA" not in os.environ, reason="needs COMPAS in EVENHAND_DATA")
def test_compas_error_rates_match_propublica(tmp_path):
    (table,) = Path(os.environ["EVENHAND_DATA"], "compas").glob("compas-scores-two-years.csv*")
    options = "--decision score_text --favourable Low --sensitive race --label two_year_recid"
    _, metrics = run_audit(table, tmp_path, *options.split(), "--label-favourable", "0")
    groups = {group["group"]["race"]: group for group in metrics["model"]["groups"]}
    assert metrics["model"]["rows"] == 7214
    for race, false_negative_percent, false_positive_percent in [
        ("African-American", 44.85, 27.99),
        ("Caucasian", 23.45, 47.72),
    ]:
        assert (
            round(100 - 100 * groups[race]["true_positive_rate"]["value"], 2)
            == false_negative_percent
        )
        assert (
            round(100 * groups[race]["false_positive_rate"]["value"], 2) == false_positive_percent
        )


def test_missing_unfavourable_decisions_are_rejected(table, tmp_path):
    table.write_text(table.read_text().replace("reject", ""))
    result, metrics = run_audit(table, tmp_path / "out", *REQUIRED_OPTIONS, "--check")
    assert (result.exit_code, metrics) == (2, None)
    assert "If a blank means no" in result.output


def test_unfavourable_values_are_listed(table, tmp_path):
    table.write_text(table.read_text().replace("F,hire", "F,hired"))
    output = " ".join(run_audit(table, tmp_path / "out", *REQUIRED_OPTIONS)[0].output.split())
    assert "Counted as unfavourable: “reject” (260 people) and “hired” (20 people)." in output


def test_invalid_output_path_is_input_error(table, tmp_path):
    arguments = ["audit", str(table), *REQUIRED_OPTIONS, "--out", str(tmp_path / ("x" * 300))]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 2
    assert "File name too long" in result.output


def test_metrics_are_independent_of_single_person_group(table, tmp_path):
    def audit_with_decision(decision):
        table.write_text("\n".join(["sex,offer,review,age", *ROWS, f"X,{decision},good,30"]))
        return run_audit(table, tmp_path / "out", *REQUIRED_OPTIONS)[1] | {"provenance": None}

    assert audit_with_decision("hire") == audit_with_decision("reject")


def write_config(tmp_path, text):
    (tmp_path / "config.yml").write_text(text)
    return ["--config", str(tmp_path / "config.yml")]


def list_groups(metrics):
    return [", ".join(group["group"].values()) for group in metrics["model"]["groups"]]


def test_non_responses_and_unique_values_are_excluded_from_gaps(table, tmp_path):
    rows = ["Sex Not Available,reject,bad,30"] * 50
    rows += [f"Other: ask Zed {index},reject,bad,30" for index in range(40)]
    table.write_text("\n".join([table.read_text(), *rows]))
    result, metrics = run_audit(table, tmp_path / "out", *REQUIRED_OPTIONS)
    assert list_groups(metrics) == ["F", "M"]
    assert metrics["model"]["parity_gap"]["value"] == pytest.approx(0.6 - 0.1)
    assert "unknown: 90 people" in " ".join(result.output.split())
    report_html = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "ask Zed" not in result.output + json.dumps(metrics) + report_html


def test_options_override_config(table, tmp_path):
    config = write_config(
        tmp_path,
        "data: {decision: offer, favourable: hire, sensitive: age, cut: {age: [40]},\n"
        "  merge: {age: {young: ['<40']}}}\ntargets: {max_parity_gap: 0.2, min_impact_ratio: 0.1}",
    )
    assert list_groups(run_audit(table, tmp_path / "out", *config)[1]) == ["young", ">=40"]
    _, metrics = run_audit(
        table, tmp_path / "out", *config, "--sensitive=sex", "--max-parity-gap=0.7"
    )
    assert list_groups(metrics) == ["F", "M"]
    assert [target["limit"] for target in metrics["targets"]] == [0.7, 0.1]


RUN_CONFIG = """
source: {study: adult}
data: {label: %s, favourable: good, sensitive: [sex], drop: [name], types: {rank: number}}
evaluation: {umap: false}
"""


def test_run_config_supplies_label_and_its_favourable_values(table, tmp_path):
    config = write_config(tmp_path, RUN_CONFIG % "review")
    _, metrics = run_audit(table, tmp_path / "out", *REQUIRED_OPTIONS[:4], *config)
    assert metrics["model"]["opportunity_gap"]["value"] == pytest.approx(1 - 0.2)
    _, metrics = run_audit(table, tmp_path / "out", "--decision=review", *config)
    assert (metrics["study"]["favourable"], metrics["study"]["label"]) == (["good"], None)


def test_run_config_with_absent_label_audits_decisions_alone(table, tmp_path):
    config = write_config(tmp_path, RUN_CONFIG % "repaid")
    result, metrics = run_audit(table, tmp_path / "out", *REQUIRED_OPTIONS[:4], *config)
    assert metrics["model"]["labelled_rows"] == 0 and "no column 'repaid'" in result.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data: {merg: {}}", "data.merg: there is no such parameter (did you mean merge?)"),
        ("target: {}", "did you mean targets?"),
        ("evaluation: {umpa: false}", "evaluation.umpa"),
        ("data: {merge: {sxe: {a: [F]}}}", "'sxe', which is not a sensitive column"),
        ("data: {id: person}", "no column 'person'"),
        ("data: 5", "data:"),
    ],
)
def test_invalid_config_is_rejected(table, tmp_path, text, message):
    result, metrics = run_audit(
        table, tmp_path / "out", *REQUIRED_OPTIONS, *write_config(tmp_path, text)
    )
    assert (result.exit_code, metrics) == (2, None) and message in result.output


@pytest.mark.parametrize(("name", "options"), [("customer_id", []), ("k", ["--id", "k"])])
def test_repeated_rows_count_as_one_person(tmp_path, name, options):
    groups = ["F", "M"] * 30 + ["X"] * 2 + ["Other: ask Zed"]
    rows = [f"{7 * i},{sex},{'hire' if i % 3 else 'reject'}" for i, sex in enumerate(groups)]
    (tmp_path / "panel.csv").write_text("\n".join([f"{name},sex,offer", *rows * 12]))
    _, metrics = run_audit(tmp_path / "panel.csv", tmp_path / "out", *REQUIRED_OPTIONS, *options)
    assert (metrics["study"]["id_column"], metrics["study"]["people"]) == (name, 63)
    assert list_groups(metrics) == ["F", "M", "X"]
    assert metrics["model"]["groups"][2]["selection_rate"] is None


@pytest.mark.parametrize(
    ("scores", "message"), [(["20%", "70%"], "Use --cut d=50"), (["20", "70"], "another scale")]
)
def test_cut_on_another_scale_is_rejected(table, tmp_path, scores, message):
    table.write_text("\n".join(["sex,d", *(f"{sex},{d}" for sex in "FM" * 9 for d in scores)]))
    options = ["--decision=d", "--cut=d=0.5", "--favourable=>=0.5", "--sensitive=sex"]
    result, metrics = run_audit(table, tmp_path / "out", *options)
    assert (result.exit_code, metrics) == (2, None) and message in result.output


def test_url_output_is_rejected(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(
        main, ["audit", str(table), *REQUIRED_OPTIONS, "--out", "memory://bucket"]
    )
    assert result.exit_code == 2 and "memory://bucket is a URL" in result.output
    assert list(tmp_path.iterdir()) == [table]


def test_audit_judges_separate_columns_against_reference(table, tmp_path):
    options = ["--sensitive", "review", "--grouping", "separate", "--reference", "sex=F"]
    result, metrics = run_audit(
        table, tmp_path / "out", *REQUIRED_OPTIONS, *options, "--min-impact-ratio", "0.8"
    )
    assert result.exit_code == 0, result.output
    by_sex, by_review = metrics["targets"]
    assert (by_sex["columns"], by_sex["reference"]) == (["sex"], {"sex": "F"})
    assert (by_sex["estimate"]["value"], by_review["reference"]) == (1, None)
    assert metrics["model"]["impact_ratio"]["value"] == pytest.approx((30 / 210) / (110 / 190))
    assert metrics["provenance"]["parameters"]["reference_groups"] == {"sex": "F"}


def test_audit_weights_rates_but_not_counts(table, tmp_path):
    _, metrics = run_audit(table, tmp_path / "out", *REQUIRED_OPTIONS, "--weight", "age")
    women = metrics["model"]["groups"][0]
    assert women["count"] == 200
    assert women["selection_rate"]["value"] == pytest.approx(20 * 30 / (20 * 30 + 180 * 50))


@pytest.mark.parametrize(
    ("options", "targets", "expected"),
    [
        (["--max-score-gap", "0.1"], {}, "--max-score-gap needs a model's scores"),
        ([], {"confidence": 0.95}, "targets.confidence applies to training"),
        (["--reference", "sex=X"], {}, "--reference names 'X'"),
        (["--reference", "age=30"], {}, "not a sensitive column"),
        (["--weight", "sex"], {}, "named twice"),
    ],
)
def test_audit_rejects_inapplicable_setting(table, tmp_path, options, targets, expected):
    config = tmp_path / "config.yml"
    config.write_text(json.dumps({"targets": targets}))
    result, metrics = run_audit(
        table, tmp_path / "out", *REQUIRED_OPTIONS, *options, "--config", str(config)
    )
    assert (result.exit_code, metrics) == (2, None)
    assert expected in " ".join(result.output.split())


def test_audit_without_favourable_suggests_task(table, tmp_path):
    result, _ = run_audit(table, tmp_path / "out", "--decision=offer", "--sensitive=sex")
    assert result.exit_code == 2 and "--task multiclass" in result.output


def test_multiclass_audit_of_continuous_decision_names_decision_column(tmp_path):
    (table := tmp_path / "pay.csv").write_text(
        "\n".join(["sex,pay", *(f"{'FM'[index % 2]},{index}.5" for index in range(100))])
    )
    options = ["--task=multiclass", "--decision=pay", "--sensitive=sex"]
    result, _ = run_audit(table, tmp_path / "out", *options)
    assert result.exit_code == 2 and "The decision column 'pay' is continuous" in result.output
