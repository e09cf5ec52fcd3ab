"""`evenhand predict`, `encode` and `reconstruct`."""

import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import evenhand
from evenhand.commands.main import main
from evenhand.core.io import readers
from evenhand.core.persistence.directory import FORMAT_VERSION, load_model, save_model
from evenhand.core.scoring import files

FIXTURES = Path(__file__).parents[1] / "fixtures"
MODEL_BUILDER = runpy.run_path(FIXTURES / "make_model.py")
COMMANDS = {"predict": ["--reasons", "2"], "encode": [], "reconstruct": []}


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("results")
    save_model(
        MODEL_BUILDER["train_model"](MODEL_BUILDER["make_loans"](3000, seed=0)), directory / "model"
    )
    return directory


@pytest.fixture
def rows():
    return MODEL_BUILDER["make_loans"](300, seed=1).drop(columns=["sex", "outcome"])


def invoke_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def run_scoring(run_directory, tmp_path):
    """Return a function that runs a command and gives its output, with its streams in `attrs`."""

    def run(command, table, *options, model=run_directory, **read_options):
        table.to_csv(tmp_path / "in.csv", index=False)
        result = invoke_cli(
            command, model, tmp_path / "in.csv", "--out", tmp_path / "out.csv", *options
        )
        assert result.exit_code == 0, result.output
        output = pd.read_csv(tmp_path / "out.csv", **read_options)
        output.attrs = {"out": result.stdout, "err": result.stderr}
        return output

    return run


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_command_reproduces_outputs_of_every_format_version(version, command, tmp_path):
    directory, output_path = FIXTURES / f"format_{version}", tmp_path / "out.csv"
    result = invoke_cli(
        command, directory, directory / "rows.csv", "--out", output_path, *COMMANDS[command]
    )
    assert result.exit_code == 0, result.output
    expected = pd.read_csv(directory / f"{command}.csv")
    pd.testing.assert_frame_equal(pd.read_csv(output_path), expected, rtol=0, atol=1e-8)


def test_predict_matches_loaded_estimator(run_scoring, run_directory, rows):
    output, model = run_scoring("predict", rows), evenhand.load(run_directory / "model")
    assert output.columns.tolist() == ["favourable", "probability"]
    assert output["favourable"].tolist() == (model.predict(rows) == "repaid").tolist()
    assert output["probability"].tolist() == pytest.approx(model.predict_proba(rows)[:, 1])
    assert f"{output['favourable'].sum()} of 300 rows" in output.attrs["out"]
    assert model.max_parity_gap == 0.1 and model.verdict_ in ("met", "inconclusive")


def test_encode_writes_representation_and_prints_certificate(run_scoring, run_directory, rows):
    output = run_scoring("encode", rows, "--keep", "id")
    model = evenhand.FairRepresentation.load(run_directory)
    assert output.columns.tolist() == ["id", *model.get_feature_names_out()]
    np.testing.assert_allclose(output.iloc[:, 1:], model.transform(rows), atol=1e-9)
    assert f"{model.certified_gap_:.3f}" in output.attrs["out"]


@pytest.mark.parametrize("command", COMMANDS)
def test_output_is_independent_of_row_order_and_batch_size(
    run_scoring, rows, command, run_directory, tmp_path, monkeypatch
):
    options = COMMANDS[command]
    expected = run_scoring(command, rows, *options, dtype=str)
    shuffled = rows.sample(frac=1, random_state=0)
    reordered = shuffled[rows.columns[::-1]].assign(extra="x")
    actual = run_scoring(command, reordered, *options, dtype=str)
    assert actual.set_axis(shuffled.index).sort_index()[expected.columns].equals(expected)
    for row in (0, 17, rows["income"].isna().argmax()):
        single_row = run_scoring(command, rows.iloc[[row]], *options, dtype=str)
        assert single_row.set_axis([row]).equals(expected.iloc[[row]])

    monkeypatch.setattr(readers, "_BATCH_CELLS", 20 * 70)
    rows.assign(opened=rows["opened"].astype(str)).to_parquet(tmp_path / "in.parquet")
    invoke_cli(
        command, run_directory, tmp_path / "in.parquet", "--out", tmp_path / "out.parquet", *options
    )
    batched = pd.read_parquet(tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(batched, run_scoring(command, rows, *options), check_dtype=False)


def test_predict_in_subprocess_writes_same_bytes_without_heavy_imports(
    run_scoring, run_directory, rows, tmp_path
):
    run_scoring("predict", rows, "--reasons", "3")
    command = [sys.executable, "-X", "importtime", "-m", "evenhand", "predict"]
    paths = [run_directory, tmp_path / "in.csv", "--out", tmp_path / "again.csv"]
    result = subprocess.run([*command, *paths, "--reasons", "3"], check=True, capture_output=True)
    imported = {line.split()[-1] for line in result.stderr.decode().splitlines()}
    assert not imported & {"torch", "captum", "joblib", "kedro", "matplotlib", "sklearn"}
    assert not imported & {"scipy.sparse", "scipy.special"}
    assert (tmp_path / "again.csv").read_bytes() == (tmp_path / "out.csv").read_bytes()


def test_first_reason_is_most_adverse_column(run_scoring, rows):
    applicants = rows.iloc[[0, 0]].assign(income=[12_000, 70_000], debts=[0, 5], hours=40)
    output = run_scoring("predict", applicants, "--reasons", "9")
    assert output["reason_1"].tolist() == ["income", "debts"]
    assert "debts" not in output.iloc[0].tolist() and "income" not in output.iloc[1].tolist()
    assert output["reason_9"].isna().all()


def test_kept_columns_preserve_text_and_escape_formulas(run_scoring, rows):
    rows = rows.head(3).assign(id=["007", "=1+1", "NA"])
    output = run_scoring("predict", rows, "--keep", "ID", "--keep", "job", keep_default_na=False)
    assert output.columns.tolist() == ["id", "job", "favourable", "probability"]
    assert output["id"].tolist() == ["007", "'=1+1", "NA"]


def test_out_of_distribution_values_of_all_batches_give_one_warning(
    run_directory, rows, tmp_path, monkeypatch
):
    monkeypatch.setattr(readers, "_BATCH_CELLS", 20 * 70)
    rows.loc[[0, 100, 299], "job"], rows.loc[200, "age"] = "astronaut", 999
    rows.to_parquet(tmp_path / "in.parquet")
    result = invoke_cli(
        "predict", run_directory, tmp_path / "in.parquet", "--out", tmp_path / "out.csv"
    )
    (warning,) = result.stderr.splitlines()
    assert "4 cell(s) of 300 row(s)" in warning and "3 in 'job', 1 in 'age'" in warning


@pytest.mark.parametrize(("city", "encoding"), [("Łódź", "cp1250"), ("Москва", "cp1251")])
def test_predict_matches_categories_in_the_named_encoding(city, encoding, tmp_path):
    table = MODEL_BUILDER["make_loans"](300, seed=0).drop(columns="id").replace("nurse", city)
    disentanglement = {"max_steps": 3, "small_table": 0}
    model = evenhand.FairClassifier(
        max_parity_gap=1.0, test_size=0, disentanglement=disentanglement
    )
    X = table[["job", "income"]]
    model.fit(X, table["outcome"] == "repaid", sensitive_features=table["sex"])
    model.save(tmp_path / "model")
    X.to_csv(tmp_path / "in.csv", index=False, encoding=encoding)
    command = ["predict", tmp_path / "model", tmp_path / "in.csv", "--out", tmp_path / "out.csv"]
    assert invoke_cli(*command, "--encoding", encoding).exit_code == 0
    output = pd.read_csv(tmp_path / "out.csv")["probability"]
    assert output.tolist() == pytest.approx(model.predict_proba(X)[:, 1])


def test_full_disk_exits_with_2(run_directory, rows, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(files, "write_table", raise_disk_full)
    rows.to_csv(tmp_path / "in.csv", index=False)
    result = invoke_cli(
        "predict", run_directory, tmp_path / "in.csv", "--out", tmp_path / "out.csv"
    )
    assert result.exit_code == 2 and "No space left" in result.stderr


def test_predict_warns_about_missed_target(run_scoring, run_directory, rows, tmp_path):
    saved = load_model(run_directory)
    classifier = saved.get_component("classifier")
    missed = replace(classifier, targets=[classifier.targets[0] | {"verdict": "missed"}])
    save_model(replace(saved, components={"classifier": missed}), tmp_path / "missed")
    assert (
        "missed its target" in run_scoring("predict", rows, model=tmp_path / "missed").attrs["err"]
    )
    assert run_scoring("predict", rows).attrs["err"] == ""


def test_reconstruct_preserves_text_of_unchanged_values(run_scoring, run_directory, rows):
    formatted = rows.assign(
        job=rows["job"].str.upper(),
        hours=rows["hours"].map("{:.1f}".format),
        income=rows["income"].map("${:,.2f}".format, na_action="ignore").fillna("n/a"),
        note="007",
    )
    formatted = formatted.astype(str).fillna("")
    output = run_scoring("reconstruct", formatted, dtype=str, keep_default_na=False)
    reconstructed = evenhand.Reconstructor.load(run_directory).transform(rows).assign(note="007")
    changed = (reconstructed != rows.assign(note="007")) & reconstructed.notna()
    assert (output != formatted).equals(changed) and changed.any(axis=None)
    assert f"Changed {changed.sum(axis=None)} cells in 300 rows" in output.attrs["out"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("{run_directory} in.csv --out in.csv", "would overwrite the input"),
        (
            "{run_directory} in.csv --out {run_directory}/model/out.csv",
            "inside the model's directory",
        ),
        ("{run_directory} in.csv --out out.txt", "must end in one of"),
        (". in.csv --out out.csv", "There is no model in"),
        ("{run_directory} absent.csv --out out.csv", "does not exist"),
        ("{run_directory} lacking.csv --out out.csv", "no column 'income'"),
        (
            "{run_directory} late.parquet --out out.csv",
            "Column 'income' holds an infinite value, first in data row 300",
        ),
        ("{run_directory} in.csv --out out.csv --keep idd", "Did you mean 'id'"),
        ("{run_directory} in.csv --out out.csv --keep probability", "also a column of the output"),
        ("{run_directory} in.csv --out out.csv --reasons -1", "--reasons"),
    ],
)
def test_invalid_input_exits_with_2_and_changes_no_file(
    run_directory, rows, tmp_path, monkeypatch, arguments, message
):
    def read_files():
        paths = [*tmp_path.rglob("*"), *run_directory.rglob("*")]
        return {path: path.is_file() and path.read_bytes() for path in paths}

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(readers, "_BATCH_CELLS", 20 * 70)
    rows.assign(probability=0.5).to_csv("in.csv", index=False)
    rows.drop(columns="income").to_csv("lacking.csv", index=False)
    rows.assign(income=rows["income"].mask(rows.index == 299, np.inf)).to_parquet("late.parquet")
    Path("out.csv").write_text("earlier")
    before = read_files()
    result = invoke_cli(
        "predict", *(argument.format(run_directory=run_directory) for argument in arguments.split())
    )
    assert result.exit_code == 2 and message in result.stderr
    assert read_files() == before
