"""A table stored as a directory of Parquet files."""

import json

import pandas as pd
import pytest
from click.testing import CliRunner

from evenhand.commands.main import main
from evenhand.core.columns.column_format import read_quantities
from evenhand.core.exceptions import InputError
from evenhand.core.io import limits
from evenhand.core.io.partitions import list_partitions
from evenhand.core.io.readers import read_partition, read_table
from evenhand.core.parameters.data import ReadingParameters

FAST_PARAMETERS = {
    "disentanglement": {"max_steps": 5, "small_table": 0},
    "representation": {"max_steps": 5, "lambda_1": 1.0},
    "reconstruction": {"steps": 5, "classifier_steps": 5},
    "evaluation": {"umap": False, "permutations": 19, "sample_rows": 50},
}


@pytest.fixture
def table_directory(applicants, tmp_path):
    """`applicants` in twelve files, whose lexicographic order differs from the numeric one."""
    (directory := tmp_path / "table").mkdir()
    for index in range(12):
        applicants[10 * index : 10 * (index + 1)].to_parquet(directory / f"part.{index}.parquet")
    return directory


def test_links_and_extensionless_files_are_read(tmp_path):
    (tmp_path / "table" / "code=007").mkdir(parents=True)
    (tmp_path / "elsewhere").mkdir()
    pd.DataFrame({"x": [1]}).to_parquet(tmp_path / "table" / "code=007" / "000000_0")
    pd.DataFrame({"x": [2]}).to_parquet(tmp_path / "elsewhere" / "000000_0")
    (tmp_path / "table" / "code=008").symlink_to(tmp_path / "elsewhere")
    partitions = list_partitions(tmp_path / "table")
    batches = [
        next(read_partition(each, ["x", "code"], ReadingParameters())) for each in partitions
    ]
    assert pd.concat(batches).to_numpy().tolist() == [[1, "007"], [2, "008"]]


@pytest.mark.parametrize(("target", "message"), [("absent", "broken"), (".", "more than once")])
def test_bad_link_is_rejected(table_directory, target, message):
    (table_directory / "link").symlink_to(target)
    with pytest.raises(InputError, match=message):
        list_partitions(table_directory)


@pytest.mark.parametrize("subdirectory", ["", "data"])
@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/x", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
def test_table_with_transaction_log_is_rejected(tmp_path, log, name, subdirectory):
    for path in (tmp_path / log, tmp_path / "data" / "0.parquet"):
        path.parent.mkdir()
        pd.DataFrame({"x": [1]}).to_parquet(path)
    with pytest.raises(InputError, match=f"{name} table"):
        list_partitions(tmp_path / subdirectory)


def test_read_table_of_directory_matches_single_file(applicants, table_directory, tmp_path):
    applicants.to_parquet(tmp_path / "t.parquet")
    expected = read_table(tmp_path / "t.parquet", ["sex"])
    pd.testing.assert_frame_equal(read_table(table_directory, ["sex"]), expected)


def test_read_table_adds_hive_keys_as_columns(applicants, tmp_path):
    applicants.to_parquet(tmp_path / "table", partition_cols=["sex"])
    table = read_table(tmp_path / "table", ["sex", "hired"])
    assert sorted(table[["sex", "age"]].values.tolist()) == sorted(
        applicants[["sex", "age"]].values.tolist()
    )


def test_read_table_keeps_options_when_files_differ_in_format(tmp_path):
    pd.DataFrame({"x": ["1.500"], "day": "31/01/2024"}).to_parquet(tmp_path / "0.parquet")
    pd.DataFrame({"x": ["2.500"], "day": "01/01/2024"}).to_parquet(tmp_path / "1.parquet")
    table = read_table(tmp_path, ["x"], ReadingParameters(decimal=","))
    assert read_quantities(table["x"], "number").tolist() == [1500, 2500]


def test_read_table_limits_total_row_count(table_directory, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 119)
    with pytest.raises(InputError, match="over the limit of 119 rows"):
        read_table(table_directory)


def test_read_table_rejects_files_with_different_columns(applicants, table_directory):
    applicants.drop(columns="age").to_parquet(table_directory / "part.12.parquet")
    with pytest.raises(InputError, match=r"part\.12\.parquet has the column 'age'"):
        read_table(table_directory, ["sex"])


def invoke_command(command, table_path, output_directory, *arguments):
    outcome_option = "--label" if command == "run" else "--decision"
    roles = [outcome_option, "hired", "--favourable", "yes", "--sensitive", "sex"]
    arguments = [command, table_path, *roles, "--out", output_directory, *arguments]
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_audit_command_accepts_directory(table_directory, tmp_path):
    result = invoke_command("audit", table_directory, tmp_path / "out")
    assert result.exit_code == 0, result.output
    assert json.loads((tmp_path / "out" / "metrics.json").read_text())["study"]["rows_read"] == 120


def test_run_command_accepts_directory(table_directory, tmp_path):
    (config_path := tmp_path / "config.yml").write_text(json.dumps(FAST_PARAMETERS))
    result = invoke_command("run", table_directory, tmp_path / "out", "--config", config_path)
    assert result.exit_code == 0, result.output
    assert json.loads((tmp_path / "out" / "metrics.json").read_text())["study"]["rows_read"] == 120


@pytest.mark.parametrize("command", ["run", "audit"])
def test_output_inside_table_directory_is_rejected(command, table_directory):
    result = invoke_command(command, table_directory, table_directory / "out")
    assert result.exit_code == 2 and "is inside the table" in result.stderr
    assert not (table_directory / "out").exists()
