"""`evenhand predict` on a directory of Parquet files."""

from io import StringIO

import pandas as pd
import pytest


def test_predict_on_directory_matches_single_file(predict, rows, dataset, tmp_path):
    rows.to_parquet(tmp_path / "whole.parquet")
    rows[:0].to_parquet(dataset / "part.12.parquet")
    (dataset / "_SUCCESS").touch()
    (dataset / ".part.0.parquet.crc").touch()
    expected, actual = (
        predict(t, "--keep", "serial") for t in (tmp_path / "whole.parquet", dataset)
    )
    assert actual.exit_code == 0, actual.output
    assert (actual.written, actual.output) == (expected.written, expected.output)
    assert pd.read_csv(StringIO(actual.written))["serial"].tolist() == list(range(600))


def test_hive_keys_become_columns(predict, rows, tmp_path):
    feature = rows.select_dtypes("str").nunique().idxmin()
    rows.loc[::7, feature] = None
    rows["branch"] = ["007", "a/b c"] * 300
    rows.to_parquet(tmp_path / "whole.parquet")
    rows.to_parquet(tmp_path / "hive", partition_cols=["branch", feature])
    keep = ["--keep", "serial", "--keep", "branch"]
    expected, actual = (predict(tmp_path / t, *keep).written for t in ("whole.parquet", "hive"))
    assert actual != expected and sorted(actual.splitlines()) == sorted(expected.splitlines())


@pytest.mark.parametrize(
    ("name", "message"),
    [("more.csv", "more.csv is not"), ("part.7.parquet", "part.7.parquet: It is damaged")],
)
def test_invalid_file_in_directory_is_rejected(predict, dataset, name, message):
    (dataset / name).write_text("a,b\n1,2\n")
    result = predict(dataset)
    assert (result.exit_code, result.written) == (2, None) and message in result.stderr


def test_empty_directory_is_rejected(predict, tmp_path):
    (tmp_path / "empty").mkdir()
    assert "no Parquet file with rows" in predict(tmp_path / "empty").stderr


def test_output_inside_table_directory_is_rejected(predict, dataset):
    result = predict(dataset, out=dataset / "scores.csv")
    assert (result.exit_code, result.written) == (
        2,
        None,
    ) and "inside the table's directory" in result.stderr
