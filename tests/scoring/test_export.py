"""`evenhand export`: the ONNX file, run in onnxruntime, against `predict`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

import evenhand
from evenhand.core.columns.booleans import merge_boolean_spellings
from evenhand.core.columns.values import read_categories
from evenhand.core.data.parsing import TableParser
from evenhand.core.data.schema import infer_schema
from evenhand.core.export.categories import encode_categories
from evenhand.core.export.checks import find_rejected_rows
from evenhand.core.export.graph import FLOAT64, INT64, STRING, Graph
from evenhand.core.persistence.directory import FORMAT_VERSION, load_model, save_model
from evenhand.core.preprocessing.column_encoders import CategoricalEncoder

FIXTURES = Path(__file__).parents[1] / "fixtures"
TASKS = ["binary", "multiclass", "regression"]

pytestmark = pytest.mark.filterwarnings("ignore::evenhand.EvenhandWarning")


def start_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


def run_session(session, table):
    inputs = {}
    for info in session.get_inputs():
        column = table[info.name]
        if info.type == "tensor(string)":
            inputs[info.name] = column.fillna("").to_numpy(object)[:, None]
        elif column.dtype.kind == "M":
            inputs[info.name] = (
                ((column - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_frame().values
            )
        else:
            inputs[info.name] = column.to_numpy(float)[:, None]
    names = [info.name for info in session.get_outputs()]
    return pd.DataFrame(dict(zip(names, session.run(None, inputs), strict=True)))


def assert_same_outputs(actual, expected):
    actual = actual.replace({"favourable": {-1: np.nan}, "prediction": {"": np.nan}})
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, rtol=1e-9, atol=1e-9)


@pytest.fixture
def export(invoke_command, tmp_path):
    def export_and_load(directory, *options):
        result = invoke_command("export", directory, "--out", tmp_path / "model.onnx", *options)
        assert result.exit_code == 0, result.output
        model = onnx.load(tmp_path / "model.onnx")
        onnx.checker.check_model(model, full_check=True)
        assert {node.domain for node in model.graph.node} == {""}
        return start_session(tmp_path / "model.onnx")

    return export_and_load


@pytest.fixture
def rows(make_table):
    """Rows with missing, unseen and extreme values. Rows 0 to 2 must get no decision."""
    table, rng = make_table(200, seed=1), np.random.default_rng(0)
    numbers = ["age", "hours", "income", "savings", "debts"]
    table[numbers] = table[numbers].astype(float)
    for name in [*numbers, "job", "home", "opened"]:
        table[name] = table[name].mask(rng.random(200) < 0.1)
    for name in numbers:
        table.loc[rng.choice(200, 6), name] = [0, -1e9, 1e300, -1e308, 1e-300, 1e6]
    table.loc[10:14, "job"] = ["astronaut", " NURSE ", "Driver.", "?", "看護師"]
    table.loc[0, [*numbers, "job", "home", "opened"]] = np.nan
    table.loc[1, numbers], table.loc[1, "home"] = 1e12, None
    table.loc[2, ["age", "hours", "income"]], table.loc[2, ["job", "home"]] = np.nan, "N/A"
    table.loc[20:22, "old_score"] = [0, 1, np.nan]
    return table


@pytest.mark.parametrize("is_correction", [False, True])
@pytest.mark.parametrize("task", TASKS)
def test_export_matches_predict(train_model, export, run_predict, rows, task, is_correction):
    directory = train_model(task, is_correction)
    session, expected = export(directory), run_predict(directory, rows)
    assert expected.loc[:2].isna().all(axis=None) and expected.notna().mean().min() > 0.9
    assert_same_outputs(run_session(session, rows), expected)
    for selected in (slice(0, 1), slice(5, 6), slice(0, 0)):
        actual = run_session(session, rows[selected])
        assert_same_outputs(actual, expected[selected].reset_index(drop=True))


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_export_matches_predict_for_every_format_version(export, run_predict, rows, version):
    directory = FIXTURES / f"format_{version}"
    assert_same_outputs(run_session(export(directory), rows), run_predict(directory, rows))


@pytest.mark.parametrize(
    ("name", "value"), [("income", np.inf), ("old_score", 1.5), ("old_score", -np.inf)]
)
def test_export_skips_row_that_predict_rejects(train_model, export, run_predict, rows, name, value):
    directory, rows = train_model("binary", True), rows.loc[5:9].reset_index(drop=True)
    rows.loc[1, name] = value
    assert name in run_predict(directory, rows)
    is_undecided = run_session(export(directory), rows)["favourable"] == -1
    assert is_undecided.tolist() == [False, True, False, False, False]


def test_export_result_is_independent_of_batch(train_model, export, run_predict, rows):
    directory, rows = train_model("binary", False), rows.assign(income=rows["income"] / 12)
    assert "outside its training range" in run_predict(directory, rows)
    session = export(directory)
    single_results = [run_session(session, rows.iloc[[index]]) for index in range(len(rows))]
    actual = run_session(session, rows)
    pd.testing.assert_frame_equal(actual, pd.concat(single_results, ignore_index=True))
    assert (actual["favourable"] >= 0).mean() > 0.9


def test_export_without_range_check_matches_predict(train_model, export, run_predict, rows):
    directory = train_model("binary", False)
    actual = run_session(export(directory, "--allow-out-of-range"), rows)
    assert actual["favourable"][1] >= 0
    assert_same_outputs(actual, run_predict(directory, rows, "--allow-out-of-range"))


def make_rejection_session(table):
    schema = infer_schema(table)
    parser, graph = (
        TableParser.from_features(schema.columns, schema.apply(table)),
        Graph(schema.names),
    )
    inputs = {name: graph.add_input(name, FLOAT64, "") for name in schema.names}
    graph.add_output("rejected", find_rejected_rows(inputs, parser, True).cast(INT64), INT64)
    return parser, start_session(graph.to_model({}).SerializeToString())


@pytest.mark.parametrize(("lowest", "expected"), [(5, [1, 0, 0]), (0.1, [0, 0, 0])])
def test_find_rejected_rows_marks_fraction_below_percent_range(lowest, expected):
    rates = [f"{value:.1f}%" for value in np.linspace(lowest, 30, 500)]
    _, session = make_rejection_session(pd.DataFrame({"rate": rates}))
    actual = run_session(session, pd.DataFrame({"rate": [0.12, 0, 12]}))
    assert actual["rejected"].tolist() == expected


def test_find_rejected_rows_matches_parser_on_random_rows():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "amount": rng.lognormal(8, 1, 500),
            "change": rng.normal(size=500),
            "month": rng.integers(1, 25, 500),
            "rare": rng.lognormal(3, 1, 500) * (rng.random(500) < 0.2),
            "flag": rng.integers(2, size=500),
            "rate": [f"{value:.1f}%" for value in rng.uniform(5, 30, 500)],
            "opened": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(900, size=500), "D"),
        }
    )
    parser, session = make_rejection_session(table)
    rows = parser.parse(table).features.to_frame()
    rows = rows * rng.choice([1, 1e-4, 1e4, -1], rows.shape, p=[0.5, 0.2, 0.2, 0.1])
    rows["rate"] = rows["rate"].abs().clip(lower=2)
    rows = rows.assign(opened=rng.integers(40_000, size=500)).mask(rng.random(rows.shape) < 0.25)
    actual = run_session(session, rows)["rejected"].astype(bool)
    parsed = parser.parse(rows.assign(opened=pd.to_datetime(rows["opened"], unit="D")))
    assert actual.tolist() == parsed.is_incomplete.tolist()
    assert 0.1 < actual.mean() < 0.9


@pytest.mark.parametrize(
    ("categories", "spellings"),
    [
        (["Male", "a|b (c)", "1", "-20", "2.5", "Straße", "café", "it's 1-2", "?"], None),
        (["No", "Yes"], ("No", "Yes")),
        ([], None),
        ([f"place {index}" for index in range(3000)], None),
    ],
)
def test_encode_categories_matches_encoder(categories, spellings):
    texts = [*categories, "", " \t", "MALE.", "\u00a0male", "males", "a", "01", "1.0", "1,00", "10"]
    texts += ["True", "-020", "20", "2,5", "2x5", "STRASSE", "straße", "cafe\u0301", "CAFÉ", "y"]
    texts += ["It\u2019s  1–2", "n", "0", "false", "Place 17", "line\nbreak"]
    frequencies = [0] * (len(categories) + 2)
    encoder = CategoricalEncoder(name="x", categories=categories, frequencies=frequencies)
    graph, table = Graph(["x"]), pd.DataFrame({"x": texts})
    bins = encode_categories(graph.add_input("x", STRING, ""), encoder, spellings)
    graph.add_output("bin", bins, INT64)
    column = read_categories(table["x"], merge_booleans=False)
    expected = encoder.encode(merge_boolean_spellings(column, spellings) if spellings else column)
    actual = run_session(start_session(graph.to_model({}).SerializeToString()), table)
    assert actual["bin"].tolist() == expected[0].tolist()


@pytest.mark.parametrize(("classes", "undecided"), [([-1, 0, 1], -2), ([0.5, 1, 2], np.nan)])
def test_export_marks_undecided_numeric_class(
    train_model, export, rows, tmp_path, classes, undecided
):
    saved_model = load_model(train_model("multiclass", False))
    save_model(replace(saved_model, estimator={"classes": classes}), tmp_path / "model")
    predictions = run_session(export(tmp_path / "model"), rows)["prediction"]
    np.testing.assert_equal(predictions[0], undecided)
    assert set(predictions[5:10]) <= set(classes)


def test_export_renames_output_that_has_name_of_input(train_model, export, tmp_path):
    saved_model = load_model(train_model("binary", True))
    save_model(replace(saved_model, estimator={"score_columns": ["probability"]}), tmp_path / "m")
    names = [info.name for info in export(tmp_path / "m").get_outputs()]
    assert names == ["favourable", "output_probability"]


def test_estimator_export_writes_same_file_as_command(train_model, export, tmp_path):
    directory = train_model("regression", False)
    export(directory)
    evenhand.load(directory).export(tmp_path / "python.onnx")
    assert (tmp_path / "python.onnx").read_bytes() == (tmp_path / "model.onnx").read_bytes()


@pytest.mark.parametrize("name", ["model/out.onnx", "table.csv"])
def test_export_rejects_output_path(train_model, invoke_command, name):
    directory = train_model("binary", False)
    result = invoke_command("export", directory, "--out", directory.parent / name)
    assert result.exit_code == 2 and not (directory.parent / name).exists()
