"""The audit of a table's cells equals the audit of its rows."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from evenhand import EvenhandWarning, InputError
from evenhand.commands.main import main
from evenhand.core.evaluation.table_audit import audit_table
from evenhand.core.io import chunks, limits
from evenhand.core.io.chunks import ChunkedTable
from evenhand.core.io.readers import read_table
from evenhand.core.parameters.audit import AuditParameters
from evenhand.core.parameters.targets import Targets
from evenhand.core.streaming import audit, cells, survey

pytestmark = pytest.mark.usefixtures("small_chunks")

BINARY = {"decision": "decision", "favourable": ["yes"], "label": "outcome"}
CASES = {
    "decisions": BINARY | {"sensitive": ["sex", "race"], "min_group_fraction": 0.01},
    "weights": BINARY | {"sensitive": ["sex", "race"], "weight": "weight", "score": ["points"]},
    "periods": BINARY | {"sensitive": ["sex"], "period": "time", "score": ["points"]},
    "partition_key": BINARY | {"sensitive": ["region"], "period": "wave"},
    "cuts": BINARY | {"sensitive": ["age", "height"], "cut": {"age": "median", "height": [170.5]}},
    "score_as_decision": {
        "decision": "grade",
        "favourable": [1, 2],
        "score": ["grade"],
        "sensitive": ["sex"],
    },
    "score_alone": {"score": ["points"], "sensitive": ["race"], "score_direction": "lower"},
    "multiclass": {
        "task": "multiclass",
        "decision": "grade",
        "label": "true_grade",
        "sensitive": ["race"],
    },
    "weighted_multiclass": {
        "task": "multiclass",
        "decision": "grade",
        "sensitive": ["sex"],
        "weight": "weight",
    },
}


def make_table(row_count=4000):
    rng = np.random.default_rng(0)
    sex = rng.choice(["Female", "female", "Male", None], row_count, p=[0.1, 0.35, 0.5, 0.05])
    race = rng.choice(["A", "B", "C"], row_count, p=[0.7, 0.29, 0.01]).astype(object)
    race[[5, 1500, 3000]], race[7] = "Rare", "a remark"
    logits = rng.normal(size=row_count) + 0.4 * (sex == "Male")
    outcome = np.where(logits + rng.logistic(size=row_count) > 0, "yes", "no")

    def blank(values):
        return pd.Series(values).mask(rng.random(row_count) < 0.02)

    return pd.DataFrame(
        {
            "applicant_id": rng.permutation(row_count),
            "sex": sex,
            "race": race,
            "region": rng.choice(["north", "south"], row_count),
            "age": np.where(rng.random(row_count) < 0.01, 999, rng.integers(18, 70, row_count)),
            "height": rng.normal(170, 10, row_count),
            "decision": blank(np.where(logits > 0.3, "yes", "no")),
            "outcome": blank(outcome),
            "points": blank(np.round(logits * 5)),
            "score": 1 / (1 + np.exp(-logits)),
            "amount": np.exp(logits / 2 + rng.normal(0, 0.2, row_count)),
            "estimate": np.exp(logits / 2),
            "grade": np.digitize(logits, [-0.5, 0.5]),
            "true_grade": np.digitize(logits + rng.normal(size=row_count), [-0.5, 0.5]),
            "weight": rng.exponential(size=row_count) * (rng.random(row_count) > 0.05),
            "time": pd.to_datetime(rng.uniform(19724, 19840, row_count), unit="D"),
            "wave": rng.choice(["wave 2", "wave 10"], row_count),
        }
    )


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "decisions"
    make_table().to_parquet(path, partition_cols=["region"], row_group_size=700)
    return path


def audit_both_ways(path, **values):
    parameters, targets = AuditParameters(**values), Targets(grouping="both")
    table = ChunkedTable.open(path, parameters.columns, parameters)
    streamed = audit.stream_audit(table, parameters, targets, {})
    resolution = streamed["study"].pop("score_resolution")
    return streamed, audit_table(read_table(path), parameters, targets, {}), resolution


@pytest.mark.parametrize("case", CASES)
def test_streamed_audit_equals_loaded_audit(directory, assert_json_close, case):
    streamed, loaded, resolution = audit_both_ways(directory, **CASES[case])
    assert_json_close(streamed, loaded)
    assert resolution == 0


@pytest.mark.parametrize("roles", [{}, BINARY, {"cut": {"score": "median"}}])
def test_percent_score_equals_fraction_score(tmp_path, assert_json_close, roles):
    table = make_table().round({"score": 3})
    table.to_csv(tmp_path / "fractions.csv", index=False)
    table.assign(score=table["score"].map("{:.1%}".format)).to_csv(tmp_path / "percents.csv")
    roles = {"score": ["score"], "sensitive": ["sex"], "label": "outcome"} | roles
    _, expected, _ = audit_both_ways(tmp_path / "fractions.csv", **roles, label_favourable=["yes"])
    assert expected["model"]["calibration_error"]
    *results, _ = audit_both_ways(tmp_path / "percents.csv", **roles, label_favourable=["yes"])
    for result in results:
        assert_json_close(result, expected)


def test_percent_score_is_cut_in_percent(tmp_path):
    table = make_table().round({"score": 2})
    table.assign(score=table["score"].map("{:.0%}".format)).to_csv(tmp_path / "percents.csv")
    roles = {"score": ["score"], "sensitive": ["region"], "cut": {"score": [55]}}
    for result in audit_both_ways(tmp_path / "percents.csv", **roles)[:2]:
        assert result["model"]["selection_rate"]["value"] == (table["score"] >= 0.55).mean()


def test_streamed_percent_score_rejects_file_of_fractions(tmp_path):
    table = make_table()[["sex", "score"]].round(2)
    percents = table.assign(score=table["score"].map("{:.0%}".format))
    pd.concat([percents, table[:1000].astype(str)]).to_parquet(tmp_path / "table.parquet")
    parameters = AuditParameters(score=["score"], sensitive=["sex"])
    chunked = ChunkedTable.open(tmp_path / "table.parquet", parameters.columns, parameters)
    with pytest.raises(InputError, match="is in percent"):
        audit.stream_audit(chunked, parameters, Targets(), {})


def test_streamed_csv_equals_loaded_audit(tmp_path, assert_json_close):
    make_table().to_csv(tmp_path / "table.csv", sep=";", decimal=",", index=False)
    streamed, loaded, _ = audit_both_ways(tmp_path / "table.csv", **CASES["weights"], period="time")
    assert_json_close(streamed, loaded)


@pytest.mark.parametrize("settings", [{}, {"weight": "weight"}, {"cut": {"score": [0.7]}}])
def test_binned_scores_keep_exact_rates_and_median(
    directory, assert_json_close, monkeypatch, settings
):
    monkeypatch.setattr(cells, "MAX_BIN_COUNT", 400)
    monkeypatch.setattr(survey, "SAMPLE_ROWS", 1500)
    roles = {"score": ["score"], "label": "outcome", "label_favourable": ["yes"]}
    streamed, loaded, resolution = audit_both_ways(
        directory, sensitive=["sex"], **roles, **settings
    )
    assert 0 < resolution < 0.02
    assert streamed["scores"]["median"] == loaded["scores"]["median"]
    assert_json_close(streamed["impact_tables"], loaded["impact_tables"])
    for key in ("accuracy", "parity_gap", "odds_gap", "impact_ratio"):
        assert streamed["model"][key] == pytest.approx(loaded["model"][key], rel=1e-9)
    for key in ("auc", "score_gap", "log_loss", "calibration_error"):
        assert streamed["model"][key] == pytest.approx(loaded["model"][key], abs=resolution / 2)


def test_binned_regression_is_within_resolution(directory, monkeypatch):
    monkeypatch.setattr(cells, "MAX_BIN_COUNT", 400)
    roles = {"task": "regression", "decision": "estimate", "label": "amount", "weight": "weight"}
    streamed, loaded, resolution = audit_both_ways(directory, sensitive=["sex"], **roles)
    streamed, loaded = streamed["model"], loaded["model"]
    assert streamed["parity_gap"] == pytest.approx(loaded["parity_gap"], abs=resolution)
    for key in ("r2", "rmse", "mae", "mean_gap", "mean_prediction"):
        assert streamed[key] == pytest.approx(loaded[key], rel=2e-3)
    for group, expected in zip(streamed["groups"], loaded["groups"], strict=True):
        assert group["count"] == expected["count"]
        assert group["quantiles"] == pytest.approx(expected["quantiles"], rel=0.01)


@pytest.mark.parametrize("preview_rows", [12, 4000])
def test_repeated_people_are_loaded_within_limit_and_rejected_beyond(
    tmp_path, monkeypatch, preview_rows
):
    monkeypatch.setattr(chunks, "PREVIEW_ROWS", preview_rows)
    monkeypatch.setattr(audit, "MAX_LOADED_CELLS", 0)
    frame = make_table()
    frame.assign(applicant_id=frame["applicant_id"] // 2).to_parquet(path := tmp_path / "t.parquet")
    parameters = AuditParameters(**BINARY, sensitive=["sex"], id="applicant_id")
    arguments = ChunkedTable.open(path, parameters.columns, parameters), parameters, Targets(), {}
    with pytest.warns(EvenhandWarning, match="loads the whole table"):
        assert audit.audit_file(*arguments)["study"]["people"] < 2001
    monkeypatch.setattr(limits, "MAX_ROWS", 3999)
    with pytest.raises(InputError, match=r"cannot stream.*several rows.*applicant_id"):
        audit.audit_file(*arguments)


def test_audit_command_streams_table_beyond_limit(directory, tmp_path, monkeypatch):
    monkeypatch.setattr(audit, "MAX_LOADED_CELLS", 0)
    monkeypatch.setattr(limits, "MAX_ROWS", 1000)
    arguments = ["audit", str(directory), "--score=score", "--sensitive=sex", f"--out={tmp_path}"]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert json.loads((tmp_path / "metrics.json").read_text())["study"]["rows_read"] == 4000
