import json
import runpy
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from evenhand import EvenhandWarning, FairClassifier
from evenhand.commands.main import main
from evenhand.core.io import chunks

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="session")
def maker():
    return SimpleNamespace(**runpy.run_path(str(FIXTURES / "make_model.py")))


@pytest.fixture(scope="session")
def model(maker, tmp_path_factory):
    table, directory = maker.make_loans(1000, seed=0), tmp_path_factory.mktemp("model")
    fast_parameters = {"max_steps": 30, "small_table": 0}
    classifier = FairClassifier(
        max_parity_gap=1.0, pos_label="repaid", disentanglement=fast_parameters
    )
    with warnings.catch_warnings(action="ignore", category=EvenhandWarning):
        classifier.fit(
            table.drop(columns=["sex", "outcome"]),
            table["outcome"],
            sensitive_features=table["sex"],
        )
    classifier.save(directory)
    return directory


@pytest.fixture
def rows(maker):
    table = maker.make_loans(600, seed=1).drop(columns=["sex", "outcome"])
    return table.reset_index(drop=True).assign(serial=range(len(table)))


@pytest.fixture
def dataset(rows, tmp_path):
    """Write `rows` to twelve files, whose numeric and lexicographic orders differ."""
    (directory := tmp_path / "dataset").mkdir()
    for index in range(12):
        rows[50 * index : 50 * (index + 1)].to_parquet(directory / f"part.{index}.parquet")
    return directory


@pytest.fixture
def predict(model, tmp_path):
    """Return a function that runs `evenhand predict`; its result has the output as `written`."""

    def run_predict(table, *options, out=tmp_path / "out" / "scores.csv"):
        arguments = ["predict", model, table, "--out", out, *options]
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        result.written = out.read_text() if out.exists() else None
        return result

    return run_predict


@pytest.fixture
def small_chunks(monkeypatch):
    """Give a small table several chunks and batches, and read them in this process."""
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 1500)
    monkeypatch.setattr(chunks, "MAX_BATCH_ROWS", 1000)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")


@pytest.fixture(scope="session")
def assert_json_close():
    """Return a function that asserts equality of nested JSON, but for the rounding of floats."""

    def assert_close(actual, expected, path=""):
        if isinstance(expected, dict):
            assert actual.keys() == expected.keys(), path
            for key, value in expected.items():
                assert_close(actual[key], value, f"{path}/{key}")
        elif isinstance(expected, list):
            for index, pair in enumerate(zip(actual, expected, strict=True)):
                assert_close(*pair, f"{path}/{index}")
        else:
            is_float = isinstance(expected, float)
            assert actual == (pytest.approx(expected, 1e-9, 1e-12) if is_float else expected), path

    return assert_close


@pytest.fixture(scope="session")
def make_loans():
    def make_table(row_count, seed):
        rng = np.random.default_rng(seed)
        group = rng.choice(["first", "second", "small"], row_count, p=[0.6, 0.39, 0.01])
        income, debt = rng.normal(0.6 * (group == "first")), rng.normal(size=row_count)
        p = 1 / (1 + np.exp(debt - 1.5 * income))
        columns = {"income": income, "debt": debt, "group": group, "p": p}
        return pd.DataFrame(columns | {"repaid": (rng.random(row_count) < p).astype(int)})

    return make_table


@pytest.fixture(scope="session")
def loans_directory(make_loans, tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "loans"
    make_loans(6000, 0).to_parquet(path, partition_cols=["group"], row_group_size=1000)
    return path


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    """Return a function that calls `evenhand run` with few steps, and returns what it prints."""
    monkeypatch.setenv("KEDRO_LOGGING_CONFIG", str(Path(__file__).parents[2] / "conf/logging.yml"))
    parameters = {
        "data": {"label": "repaid", "favourable": 1, "sensitive": "group"},
        "disentanglement": {"max_steps": 10, "small_table": 0},
        "representation": {"max_steps": 5},
        "reconstruction": {"steps": 5, "classifier_steps": 10},
        "evaluation": {"umap": False, "permutations": 19, "sample_rows": 50, "probe_rows": 100},
        "alternatives": {"proxies": 0},
    }
    (config := tmp_path / "fast.yml").write_text(json.dumps(parameters))

    def invoke_run(table, out, *options):
        arguments = ["run", table, "--config", config, "--out", out, *options]
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return " ".join(result.output.split())

    return invoke_run
