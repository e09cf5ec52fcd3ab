"""Checks of an entire table at scoring time, on the command line and in the estimators."""

import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from sklearn.base import clone

import evenhand
from evenhand import EvenhandWarning, FairClassifier, InputError, TableEncoder
from evenhand.commands.main import main
from evenhand.core.columns.column_format import ColumnFormat
from evenhand.core.data.schema import Column, Schema, infer_schema
from evenhand.core.io import readers as reading
from evenhand.core.scoring.inputs import build_parser, complete_schema
from evenhand.estimators.base import accept_synthetic_rows

RELEASE = Path(__file__).parents[1] / "fixtures/format_1/release"
COMMANDS = ["predict", "encode", "reconstruct"]
BATCH_ROW_COUNT = 50

pytestmark = pytest.mark.filterwarnings("ignore::evenhand.EvenhandWarning")


def make_applicants(row_count, seed):
    rng = np.random.default_rng(seed)
    opened = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 700, row_count), "D")
    return pd.DataFrame(
        {
            "age": rng.integers(18, 71, row_count),
            "income": rng.lognormal(10.4, 0.5, row_count).round(),
            "bonus": rng.lognormal(8, 0.3, row_count).round() * (rng.random(row_count) < 0.3),
            "claims": np.where(np.arange(row_count) % 200 == 0, 3, 0),
            "utilisation": rng.integers(0, 100, row_count),
            "opened": opened.strftime("%d/%m/%Y"),
            "owner": rng.choice(["yes", "no"], row_count),
        }
    )


def fit_classifier(X, y=None):
    parameters = {"max_steps": 10, "small_table": 0}
    model = FairClassifier(max_parity_gap=1.0, test_size=0, disentanglement=parameters)
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=len(X)) if y is None else y
    return model.fit(X, y, sensitive_features=rng.integers(2, size=len(X)))


@pytest.fixture(scope="module")
def model():
    with warnings.catch_warnings(action="ignore"):
        return fit_classifier(make_applicants(1500, seed=0))


@pytest.fixture(scope="module")
def model_directory(model, tmp_path_factory):
    model.save(directory := tmp_path_factory.mktemp("model"))
    return directory


@pytest.fixture
def applicants():
    return make_applicants(200, seed=1)


@pytest.fixture
def released_applicants():
    return pd.read_csv(RELEASE / "applicants.csv", dtype=str)


@pytest.fixture
def run_command(model_directory, tmp_path, monkeypatch):
    """Run a command on a table in small batches. The result's `table` is the output or None."""
    monkeypatch.setattr(reading, "_BATCH_CELLS", 20 * BATCH_ROW_COUNT)

    def run(table, *options, command="predict", directory=model_directory):
        if isinstance(table, pd.DataFrame):
            table.to_parquet(tmp_path / "input.parquet")
            table = tmp_path / "input.parquet"
        (output_path := tmp_path / "output.parquet").unlink(missing_ok=True)
        arguments = [command, directory, table, "--out", output_path, *options]
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        result.table = pq.read_table(output_path) if output_path.exists() else None
        assert (result.exit_code, result.table is None) in ((0, False), (2, True))
        return result

    return run


@pytest.mark.parametrize(
    ("name", "factor"),
    [("income", 1 / 12), ("income", 12), ("age", 12), ("bonus", 1e-3), ("utilisation", 0.01)],
)
def test_rescaled_column_is_rejected_unless_allowed(run_command, model, applicants, name, factor):
    applicants[name] = applicants[name] * factor
    rejected = run_command(applicants)
    assert rejected.exit_code == 2 and f"'{name}' lies mostly outside" in rejected.stderr
    assert run_command(applicants, "--allow-out-of-range").table.num_rows == len(applicants)
    with pytest.raises(InputError, match=f"'{name}' lies mostly outside"):
        model.predict(applicants)


@pytest.mark.parametrize("command", COMMANDS)
def test_format_1_model_rejects_rescaled_column(run_command, released_applicants, command):
    monthly = released_applicants.head(3).assign(income=[1234, 2345, 3456])
    rejected = run_command(monthly, command=command, directory=RELEASE / "run")
    assert "within 1,000 to 4,000, and the training range is about" in rejected.stderr
    options = {"command": command, "directory": RELEASE / "run"}
    assert run_command(monthly, "--allow-out-of-range", **options).exit_code == 0


@pytest.mark.parametrize(("outlier_count", "exit_code"), [(99, 0), (101, 2)])
@pytest.mark.parametrize("step", [1, -1])
def test_range_check_covers_all_partitions(
    run_command, applicants, tmp_path, outlier_count, exit_code, step
):
    applicants.loc[: outlier_count - 1, "income"] = 30 + np.arange(outlier_count)
    (directory := tmp_path / "partitions").mkdir()
    for start in (0, 100):
        applicants[::step][start : start + 100].to_parquet(directory / f"part.{start}.parquet")
    assert run_command(directory).exit_code == exit_code


@pytest.mark.parametrize(
    "select_rows",
    [
        lambda table: table.head(1).assign(income=30),
        lambda table: table.head(2).assign(income=[30, 30_000]),
        lambda table: table.assign(opened="2035-01-01"),
        lambda table: table.assign(opened="2019-01-01"),
        lambda table: table.assign(age=65 + table.index % 20),
        lambda table: table.assign(bonus=0),
        lambda table: table.assign(claims=3 + table.index % 5),
        lambda table: table.assign(bonus=np.where(table.index < 3, 1e9, 0)),
        lambda _: make_applicants(1500, seed=0).nlargest(10, "income"),
        lambda _: make_applicants(3000, seed=2).nsmallest(30, "income"),
    ],
)
def test_outlier_row_or_subgroup_is_scored(model, applicants, select_rows):
    assert np.isfinite(model.predict_proba(select_rows(applicants))).all()


def test_dates_decades_before_training_are_rejected(model, applicants):
    with pytest.raises(InputError, match=r"years 1970 to 1970.*years 2023 to 2024"):
        model.predict(applicants.assign(opened="1970-01-20"))


def test_range_check_can_be_disabled_on_loaded_estimators(released_applicants):
    monthly = released_applicants.assign(income=2000 + released_applicants.index)
    loaded = evenhand.Reconstructor.load(RELEASE / "run")
    with pytest.raises(InputError, match="set_range_check"):
        loaded.transform(monthly)
    restored = pickle.loads(pickle.dumps(loaded.set_range_check(False)))
    assert len(restored.transform(monthly)) == len(restored.classifier_.predict(monthly))
    cloned = clone(TableEncoder().set_range_check(False)).fit(released_applicants)
    assert len(cloned.transform(monthly)) == len(monthly)


def test_test_table_gets_range_check(applicants):
    training = make_applicants(1500, seed=0)
    schema = infer_schema(training)
    features, monthly = schema.apply(training), applicants.assign(income=applicants["income"] / 12)
    assert len(schema.read_test_table(applicants, features)) == 200
    with pytest.raises(InputError, match="'income' lies mostly outside"):
        schema.read_test_table(monthly, features)
    assert len(schema.read_test_table(monthly, features, allow_out_of_range=True)) == 200


@pytest.mark.parametrize("contradicting_index", [1, BATCH_ROW_COUNT, 199])
@pytest.mark.parametrize(
    ("name", "ambiguous", "neutral", "contradicting", "option"),
    [
        ("opened", "12/01/2024", "2024-01-01", "01/31/2024", "--month-first"),
        ("income", "30,000", "30000", "30000,5", "--decimal=."),
    ],
)
@pytest.mark.parametrize("is_feature", [True, False])
def test_contradicted_format_is_rejected_at_any_position(
    run_command,
    applicants,
    name,
    ambiguous,
    neutral,
    contradicting,
    option,
    contradicting_index,
    is_feature,
):
    table = applicants.assign(**{name: neutral, "other": neutral})
    table.loc[100, name] = ambiguous
    assert run_command(table).exit_code == 0
    table.loc[contradicting_index, name if is_feature else "other"] = contradicting
    rejected = run_command(table)
    assert f"data row {contradicting_index + 1})" in rejected.stderr
    assert option.split("=")[0] in rejected.stderr and contradicting not in rejected.stderr
    assert run_command(table, option).exit_code == 0


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_ambiguous_date_follows_training_with_any_delimiter(
    run_command, model, applicants, tmp_path, delimiter
):
    row = applicants.head(1).assign(opened="12/01/2024")
    row.to_csv(tmp_path / "input.csv", sep=delimiter, index=False)
    expected = model.predict_proba(row.assign(opened="2024-01-12"))[:, 1]
    probabilities = run_command(tmp_path / "input.csv").table["probability"]
    np.testing.assert_allclose(probabilities, expected, atol=1e-9)


def test_other_rows_never_resolve_ambiguous_date():
    schema = infer_schema(pd.DataFrame({"x": ["2024-01-01", "2024-02-01"]}))
    with pytest.raises(
        InputError, match=r"Neither an option nor the training table.*data.day_first"
    ):
        schema.apply(pd.DataFrame({"x": ["12/01/2024", "31/01/2024"]}))


def test_columns_with_different_trained_date_orders_do_not_conflict():
    training = pd.DataFrame({"a": ["31/01/1970", "1/2/1970"], "b": ["01/31/1970", "1/2/1970"]})
    row = pd.DataFrame({"a": ["31/01/1970"], "b": ["02/01/1970"]})
    assert infer_schema(training).apply(row).columns["b"].tolist() == [31]


def test_format_1_model_reads_all_spellings_of_yes_and_no(released_applicants):
    loaded = evenhand.load(RELEASE / "run")
    respelled = released_applicants.assign(
        owner=released_applicants["owner"].map({"yes": "TRUE", "no": "0"}),
        insured=released_applicants["insured"].map({"True": "Y", "False": "no"}),
    )
    expected = loaded.predict_proba(released_applicants)
    np.testing.assert_array_equal(loaded.predict_proba(respelled), expected)


@pytest.mark.parametrize(
    ("training", "column_format", "values", "expected"),
    [
        (np.arange(100) / 100, ColumnFormat(), ["12%", "1%"], [0.12, 0.01]),
        (np.arange(100) / 100, ColumnFormat(",", "."), ["0.5%"], [0.5]),
        (np.arange(100) / 100, ColumnFormat(",", "."), ["12%", "0%"], [0.12, 0]),
        (np.arange(100) / 2, ColumnFormat(",", "."), ["12%"], [12]),
        (np.arange(100) % 2, ColumnFormat(), ["yes", "N"], [1, 0]),
    ],
)
def test_schema_without_units_gets_them_from_encoder(training, column_format, values, expected):
    fitted = TableEncoder().fit(pd.DataFrame({"x": training}))
    is_integer = fitted.schema_.columns[0].is_integer
    schema = Schema(
        columns=[
            Column(name="x", kind="number", is_integer=is_integer, column_format=column_format)
        ]
    )
    parser = build_parser(complete_schema(schema, fitted._encoder), fitted._encoder)
    assert parser.read(pd.DataFrame({"x": values})).features.columns["x"].tolist() == expected


def test_saved_schema_stores_unit(tmp_path):
    TableEncoder().fit(pd.DataFrame({"x": [f"{n} €" for n in range(50)]})).save(tmp_path)
    assert '"unit": "EUR"' in json.dumps(json.loads((tmp_path / "evenhand.json").read_bytes()))
    with pytest.raises(InputError, match="is in EUR, but has USD"):
        evenhand.load(tmp_path).transform(pd.DataFrame({"x": ["$5"]}))


@pytest.mark.parametrize("command", COMMANDS)
def test_incomplete_rows_keep_position_without_rejection(run_command, released_applicants, command):
    options = ["--reasons", "2"] * (command == "predict")
    settings = {"command": command, "directory": RELEASE / "run"}
    totals = {"income": "99000000", "age": "in 1000s", "opened": "01/31/2024", "job": "n/a"}
    incomplete = pd.DataFrame([totals, {}] * BATCH_ROW_COUNT, columns=released_applicants.columns)
    table = pd.concat([incomplete.astype("str"), released_applicants], ignore_index=True)
    result = run_command(table, *options, **settings)
    assert "100 row(s) have most of their features missing" in result.stdout
    expected = run_command(released_applicants, *options, **settings).table
    assert result.table[100:].to_pydict() == expected.to_pydict()
    assert result.table.schema.types == expected.schema.types
    first_rows = result.table[:100].to_pandas()
    if command == "reconstruct":
        pd.testing.assert_frame_equal(first_rows, table[:100])
    else:
        assert first_rows.isna().all(axis=None)


def test_reconstruct_keeps_delimiter_and_decimal_mark(released_applicants, tmp_path):
    table = released_applicants.assign(income=released_applicants["income"].str.replace(".", ","))
    table.assign(job=table["job"].replace("astronaut", "żołnierz")).to_csv(
        tmp_path / "input.csv", sep=";", index=False, encoding="cp1250"
    )
    paths = [RELEASE / "run", tmp_path / "input.csv", "--out", tmp_path / "output.csv"]
    result = CliRunner().invoke(main, ["reconstruct", *map(str, paths), "--encoding", "cp1250"])
    assert result.exit_code == 0, result.output
    output = pd.read_csv(tmp_path / "output.csv", sep=";", decimal=",", encoding="cp1250")
    expected = pd.read_csv(RELEASE / "expected/run.reconstruct.csv")
    pd.testing.assert_frame_equal(output, expected.replace("astronaut", "żołnierz"))


@pytest.mark.parametrize("classes", [[0, 1], [False, True]])
def test_classifier_gives_incomplete_row_no_prediction(applicants, classes):
    y = np.resize(classes, len(applicants))
    model = fit_classifier(applicants, y)
    assert model.predict(applicants).dtype == y.dtype
    table = applicants.reindex([0, -1, 1])
    with pytest.warns(EvenhandWarning, match="1 row.*data row 2.*no decision"):
        predictions = model.predict(table)
    assert pd.isna(predictions).tolist() == [False, True, False]
    assert np.isnan(model.predict_proba(table)).sum(axis=1).tolist() == [0, 2, 0]
    assert model.score(table, y[[0, 0, 1]]) == model.score(applicants.head(2), y[:2])
    with accept_synthetic_rows():
        assert np.isfinite(model.predict_proba(table.assign(income=30))).all()


def test_columns_usually_missing_in_training_do_not_count_against_row(applicants):
    table = applicants[["age", "income", "utilisation"]].astype(float)
    table.loc[40:, ["income", "utilisation"]] = np.nan
    rows = table.loc[[100, 100]].assign(age=[30, np.nan])
    assert pd.isna(fit_classifier(table).predict(rows)).tolist() == [False, True]


@pytest.mark.parametrize(
    "values",
    [np.arange(100) % 4 == 0, np.arange(100) < 2, pd.array([True, None, False] * 30, "boolean")],
)
def test_encoder_restores_booleans(values):
    table = pd.DataFrame({"is_owner": values})
    encoder = TableEncoder().fit(table)
    pd.testing.assert_frame_equal(encoder.inverse_transform(encoder.transform(table)), table)


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("FairClassifier", "explain"),
        ("FairClassifier", "transform"),
        ("FairRepresentation", "transform"),
        ("Reconstructor", "transform"),
    ],
)
def test_estimator_gives_incomplete_row_no_result(released_applicants, name, method):
    table = released_applicants.reindex([2, -1]).assign(hours="30")
    with pytest.warns(EvenhandWarning, match="1 row.*most of their features missing"):
        output = getattr(evenhand.load(RELEASE / "estimators" / name), method)(table)
    if name == "Reconstructor":
        assert output[1:].equals(table[1:])
    else:
        assert pd.DataFrame(output).isna().mean(axis=1).tolist() == [0, 1]


def test_audit_explains_against_background_outside_training_range(model, applicants):
    background = applicants.head(1).assign(income=30.0)
    groups = applicants.index % 2
    result = evenhand.audit(model, applicants, sensitive_features=groups, background=background)
    assert np.isfinite(result.gaps.loc["explanation_gap", "value"])
