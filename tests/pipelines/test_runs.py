"""The real pipelines, on a small table with few training steps."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import warnings
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner

import evenhand
from evenhand.commands.main import main
from evenhand.hooks.worker import Worker
from evenhand.pipeline_registry import PIPELINE_NAMES

ROOT = Path(__file__).parents[2]
FAST_PARAMETERS = {
    "disentanglement": {"max_steps": 15, "small_table": 0},
    "representation": {"max_steps": 10, "lambda_1": 1.0},
    "reconstruction": {"steps": 10, "classifier_steps": 20, "rules": {"age": "increase"}},
    "evaluation": {"umap": False, "permutations": 19, "sample_rows": 50},
}
# Text that YAML, OmegaConf, Kedro's factories or a glob would each interpret.
LABEL, GROUP, FAVOURABLE, DIRECTORY_NAME = "pay ${x}", "sex {a}", ">50K", "a ${b} {c} [d], e"
OPTIONS = ["--label", LABEL, "--favourable", FAVOURABLE, "--sensitive", GROUP]


def make_people(row_count, seed):
    rng = np.random.default_rng(seed)
    is_male, skill = rng.random(row_count) < 0.5, rng.normal(size=row_count)
    return pd.DataFrame(
        {
            "age": rng.integers(20, 60, row_count),
            "score": (skill + is_male).round(1),
            "team": rng.choice(["north", "south", "NA"], row_count),
            GROUP: np.where(is_male, "m", "f"),
            LABEL: np.where(
                skill + is_male + rng.normal(size=row_count) > 0.5, FAVOURABLE, "<=50K"
            ),
        }
    )


def invoke_run(*arguments):
    return CliRunner().invoke(main, ["run", *map(str, arguments)])


def get_artifact_path(output_directory, file):
    (path,) = (output_directory / "private" / file).glob(f"*/{file}")
    return path


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    workspace = tmp_path_factory.mktemp("runs") / DIRECTORY_NAME
    workspace.mkdir()
    make_people(400, 0).to_csv(workspace / "people.csv", index=False)
    make_people(150, 1).to_csv(workspace / "test.csv", index=False)
    (workspace / "fast.yml").write_text(yaml.safe_dump(FAST_PARAMETERS | {"seed": 9}))
    return workspace


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KEDRO_LOGGING_CONFIG", str(ROOT / "conf/logging.yml"))


@pytest.fixture(scope="module")
def finished_run(workspace):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(workspace)
        patch.setenv("KEDRO_LOGGING_CONFIG", str(ROOT / "conf/logging.yml"))
        command = "people.csv --test test.csv --out out --config fast.yml --seed 3 --check"
        result = invoke_run(*command.split(), *OPTIONS, "--max-parity-gap", 1)
    assert result.exit_code == 0, (result.output, result.exception)
    return result


@pytest.fixture
def project_output(workspace, tmp_path):
    """A project with the same parameters in the environment `hiring`, as docs/kedro.md shows it."""
    shutil.copytree(ROOT / "conf", "conf")
    shutil.copy(ROOT / "pyproject.toml", ".")
    Path("src").mkdir()  # Kedro requires it, but imports the installed package.
    for name in ("people.csv", "test.csv"):
        shutil.copy(workspace / name, ".")
    parameters = {
        "seed": 3,
        "source": {"table": "people.csv", "test_table": "test.csv"},
        "data": {
            "label": LABEL.replace("${", r"\${"),
            "favourable": FAVOURABLE,
            "sensitive": GROUP,
        },
        "targets": {"max_parity_gap": 1},
    }
    Path("conf/hiring").mkdir()
    Path("conf/hiring/parameters.yml").write_text(yaml.safe_dump(FAST_PARAMETERS | parameters))
    return tmp_path / "data/results/people"


def test_run_publishes_only_its_results(workspace, finished_run, snapshot):
    assert {path.name for path in workspace.iterdir()} == {
        "people.csv",
        "test.csv",
        "fast.yml",
        "out",
    }
    files = snapshot(workspace / "out")
    assert {"report.html", "metrics.json", "figures/frontier.png"} <= files.keys()
    assert any(name.startswith("model/") for name in files)
    assert not any(str(workspace).encode() in content for content in files.values())
    metrics = json.loads(files["metrics.json"])
    assert [group["group"] for group in metrics["model"]["groups"]] == [{GROUP: "f"}, {GROUP: "m"}]
    assert sum(group["count"] for group in metrics["model"]["groups"]) == 150
    assert metrics["cross_validation"] is None, "a test table is used however small"
    assert metrics["provenance"]["seed"] == 3, "an option overrides --config"
    assert (
        metrics["verdict"] in finished_run.stdout.lower()
        and str(workspace / "out") in finished_run.stdout
    )


def test_reconstructed_table_keeps_columns_and_units(workspace, finished_run):
    reconstructed = pd.read_parquet(
        get_artifact_path(workspace / "out", "reconstructed_table.parquet")
    )
    original = pd.concat([make_people(400, 0), make_people(150, 1)], ignore_index=True)
    assert list(reconstructed) == list(original)
    assert (
        reconstructed[[GROUP, LABEL]].to_numpy().tolist()
        == original[[GROUP, LABEL]].to_numpy().tolist()
    )
    assert pd.to_numeric(reconstructed["age"]).between(original["age"], 59).all()
    assert set(reconstructed["team"]) == {"north", "south", "NA"}


def test_separate_pipelines_match_single_run(
    workspace, finished_run, project_output, kedro_run, snapshot
):
    for pipeline_name in PIPELINE_NAMES:
        result = kedro_run("evenhand", "--env", "hiring", "--pipelines", pipeline_name)
        assert result.exit_code == 0, (result.output, result.exception)
    assert snapshot(project_output) == snapshot(workspace / "out")


def test_parallel_runner_matches_sequential_runner(
    workspace, finished_run, project_output, snapshot
):
    command = "-m kedro run --env hiring --runner ParallelRunner --runner-params max_workers=2"
    cp1252_environment = os.environ | {
        "PYTHONIOENCODING": "cp1252"
    }  # the summary's Δ must not break it
    summary = subprocess.check_output([sys.executable, *command.split()], env=cp1252_environment)
    assert b"?FI" in summary
    assert snapshot(project_output) == snapshot(workspace / "out")


def test_run_with_worker_process_matches_one_process(
    workspace, finished_run, project_output, snapshot, kedro_run, monkeypatch
):
    called_names, call = [], Worker.call

    def record_call(worker, function, *arguments):
        result = call(worker, function, *arguments)
        if worker._process.poll() is None:
            called_names.append(function.__name__)
        return result

    monkeypatch.setattr("evenhand.hooks.runner._get_thread_count", lambda: 2)
    monkeypatch.setattr(Worker, "call", record_call)
    result = kedro_run("evenhand", "--env", "hiring")
    assert result.exit_code == 0, (result.output, result.exception)
    assert "learn_reconstruction" in called_names
    assert snapshot(project_output) == snapshot(workspace / "out")


@pytest.mark.parametrize("runner", ["ThreadRunner", "ParallelRunner"])
def test_sql_and_parquet_tables_match_csv_files(workspace, finished_run, project_output, runner):
    with closing(sqlite3.connect("people.db")) as connection:
        make_people(400, 0).to_sql("people", connection, index=False)
    make_people(150, 1).set_axis([7] * 150).to_parquet("test.parquet")
    catalog = {
        "table": {
            "type": "pandas.SQLQueryDataset",
            "sql": "SELECT * FROM people",
            "credentials": {"con": "sqlite:///people.db"},
        },
        "test_table": {"type": "pandas.ParquetDataset", "filepath": "test.parquet"},
    }
    Path("conf/hiring/catalog.yml").write_text(yaml.safe_dump(catalog))
    parameters_path = Path("conf/hiring/parameters.yml")
    parameters = yaml.safe_load(parameters_path.read_text())
    del parameters["source"]
    parameters_path.write_text(yaml.safe_dump(parameters))
    command = [sys.executable, "-m", "kedro", "run", "--env", "hiring", "--runner", runner]
    subprocess.run(command, check=True)
    actual, expected = (
        json.loads((directory / "metrics.json").read_bytes())
        for directory in (Path("data/results/hiring"), workspace / "out")
    )
    assert list(actual.pop("provenance")["data"]) == ["table", "test_table"]
    del expected["provenance"]
    assert actual == expected


def test_split_rows_rejects_cohort_with_other_splits(project_output, kedro_run):
    assert kedro_run("evenhand", "--env", "hiring", "--to-outputs", "encoded_rows").exit_code == 0
    version = get_artifact_path(project_output, "cohort.safetensors").parent.name
    options = f"--pipelines splitting --params seed=4 --load-versions cohort:{version}"
    with pytest.warns(UserWarning, match="another value of seed"):
        result = kedro_run("evenhand", "--env", "hiring", *options.split())
    assert result.exit_code == 2 and "has other splits" in result.output


def test_fitted_artifacts_are_independent_of_test_rows(
    workspace, finished_run, project_output, kedro_run
):
    other = make_people(90, 2).assign(age=70, team="east")
    other.to_csv("test.csv", index=False)
    result = kedro_run("evenhand", "--env", "hiring", "--pipelines", ",".join(PIPELINE_NAMES[:-1]))
    assert result.exit_code == 0, (result.output, result.exception)

    def is_identical(name):
        first, second = (
            get_artifact_path(output_directory, f"{name}.safetensors")
            for output_directory in (project_output, workspace / "out")
        )
        return first.read_bytes() == second.read_bytes()

    assert not is_identical("test_rows")
    assert all(map(is_identical, ["encoder", "fair_model", "representation", "reconstruction"]))


def test_reconstructed_table_joins_workbook_and_csv_test_table(
    workspace, project_output, kedro_run
):
    table = make_people(400, 0).astype({"age": object})
    table.loc[0, "age"] = "?"
    table.to_excel("people.xlsx", index=False)
    make_people(150, 1).rename(columns=str.upper).to_csv("test.csv", index=False)
    options = "--env hiring --to-outputs reconstructed_table --params source.table=people.xlsx"
    result = kedro_run("evenhand", *options.split())
    assert result.exit_code == 0, (result.output, result.exception)
    reconstructed = pd.read_parquet(
        get_artifact_path(project_output, "reconstructed_table.parquet")
    )
    assert (
        list(reconstructed) == list(table)
        and len(reconstructed) == 550
        and reconstructed["age"][0] == "?"
    )


def test_check_exits_with_1_when_a_target_is_missed(workspace):
    options = ["--config", workspace / "fast.yml", "--max-explanation-gap", 0, "--check"]
    result = invoke_run(workspace / "people.csv", *OPTIONS, *options, "--out", "out")
    assert result.exit_code == 1 and isinstance(result.exception, SystemExit), result.output
    assert json.loads(Path("out/metrics.json").read_text())["verdict"] != "met"


@pytest.mark.parametrize(
    ("options", "config", "message"),
    [
        (["--sensitive", "gender"], "", "gender"),
        (["--favourable", "rich"], "", "'rich' never occurs"),
        (["--sensitive", "age"], "", "--cut age="),
        (["--cut", "age"], "", "COL=EDGE"),
        (["--test", "missing.csv"], "", "missing.csv"),
        (["--max-parity-gap", "5"], "", "targets.max_parity_gap"),
        (["--costs", "5"], "", "not two numbers FP,FN"),
        (["--costs", "5,1", "--threshold", "0.3"], "", "--threshold and --costs are alternatives"),
        (["--monotone", "age"], "", "COL=increasing|decreasing"),
        (["--monotone", "age=up"], "", "'increasing' or 'decreasing'"),
        (["--weight", "team"], "", "--weight (column 'team') is not a number"),
        ([], "disentanglement: {teachers: 0}", "disentanglement.teachers: removed in 0.3.0"),
        ([], "disentanglement: {lambda_3: [1, 0.3]}", "lambda_3: a single number since 0.3.0"),
        ([], "sede: 1", "sede"),
        ([], "split: {test: 0}", "split.test above 0"),
        ([], "data: {favourable: >50K}", "not valid YAML"),
        ([], "- seed", "blocks of parameters"),
    ],
)
def test_invalid_input_exits_with_2_and_writes_nothing(
    workspace, finished_run, snapshot, options, config, message
):
    Path("config.yml").write_text(config)
    before = snapshot(workspace / "out", private=True)
    for output_directory in (workspace / "out", "new"):
        arguments = [*OPTIONS, *options, "--config", "config.yml", "--out", output_directory]
        result = invoke_run(workspace / "people.csv", *arguments)
        assert result.exit_code == 2 and message in result.stderr, (result.output, result.exception)
        assert "Traceback" not in result.output
    assert snapshot(workspace / "out", private=True) == before and not Path("new").exists()


@pytest.mark.parametrize("runner", ["SequentialRunner", "ParallelRunner"])
def test_file_size_limit_exits_with_2_and_no_traceback(project_output, runner):
    script = (
        "import resource, runpy; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)); "
        "runpy.run_module('kedro', run_name='__main__')"
    )
    options = ["run", "--env", "hiring", "--pipelines", "ingestion", "--runner", runner]
    # The limit would truncate a bytecode cache, so -B disables those.
    command = [sys.executable, "-B", "-c", script, *options]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 2 and "File too large" in process.stderr, process.stderr
    assert "Traceback" not in process.stdout + process.stderr
    assert not list(project_output.rglob(".draft-*"))


def test_invalid_column_rule_is_rejected_before_training(workspace):
    Path("config.yml").write_text("reconstruction: {rules: {aeg: fixed}}")
    result = invoke_run(
        workspace / "people.csv", *OPTIONS, "--config", "config.yml", "--out", "out"
    )
    assert result.exit_code == 2 and "aeg" in result.stderr
    assert not list(Path("out/private").glob("[fr]*.safetensors"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--monotone", "aeg=increasing"], "--monotone names 'aeg'"),
        (["--monotone", "age=increasing", "--drop", "age"], "left out (dropped on request)"),
        (["--reference", "team=north"], "--reference names 'team'"),
        (["--reference", f"{GROUP}=x"], "--reference names 'x'"),
    ],
)
def test_invalid_named_column_is_rejected_before_training(workspace, options, message):
    result = invoke_run(workspace / "people.csv", *OPTIONS, *options, "--out", "out")
    assert result.exit_code == 2 and message in result.stderr, result.output
    assert not list(Path("out/private").glob("[fr]*.safetensors"))


def test_run_with_decision_options_equals_refit_of_loaded_classifier():
    table = make_people(500, 0).assign(weight=np.arange(500) % 4)
    table.to_csv("people.csv", index=False)
    Path("config.yml").write_text(
        yaml.safe_dump(FAST_PARAMETERS | {"decision": {"selection_rate": 0.5}})
    )
    options = (
        "--config config.yml --out out --weight weight --costs 3,1 --monotone age=decreasing "
        "--max-score-gap 0.2 --max-explanation-gap 0.9 --grouping both --candidate 1 --seed 4"
    )
    result = invoke_run("people.csv", *OPTIONS, *options.split(), "--reference", f"{GROUP}=m")
    assert result.exit_code == 0, (result.output, result.exception)
    metrics, loaded = json.loads(Path("out/metrics.json").read_bytes()), evenhand.load("out")
    assert metrics["cross_validation"] == {"folds": 5, "rows": 375, "test_rows": 75}
    assert (loaded.costs, loaded.threshold_, loaded.selection_rate) == ((3, 1), 0.75, None)
    assert (loaded.monotonic_cst, loaded.reference_groups) == ({"age": -1}, {GROUP: "m"})
    assert loaded.disentanglement == FAST_PARAMETERS["disentanglement"]

    X, refitted = table[["age", "score", "team"]], evenhand.FairClassifier(**loaded.get_params())
    with warnings.catch_warnings(action="ignore", category=evenhand.EvenhandWarning):
        refitted.fit(
            X, table[LABEL], sensitive_features=table[GROUP], sample_weight=table["weight"]
        )
        np.testing.assert_array_equal(refitted.predict_proba(X), loaded.predict_proba(X))
    assert refitted.metrics_["model"]["accuracy"] == metrics["model"]["accuracy"]


def test_missing_option_error_names_option(workspace):
    result = invoke_run(workspace / "people.csv", *OPTIONS[:4], "--out", "out")
    assert result.exit_code == 2 and "Missing option '--sensitive'" in result.stderr


def test_run_does_not_overwrite_input(workspace):
    Path("model").mkdir()
    table = Path(shutil.copy(workspace / "people.csv", "model"))
    result = invoke_run(table, *OPTIONS, "--out", ".")
    assert result.exit_code == 2 and "would overwrite the input" in result.stderr
    assert table.read_bytes() == (workspace / "people.csv").read_bytes()


def test_from_inputs_recomputes_memory_inputs(project_output, kedro_run, snapshot):
    assert kedro_run("evenhand", "--env", "hiring").exit_code == 0
    expected = snapshot(project_output)
    result = kedro_run("evenhand", "--env", "hiring", "--from-inputs", "fair_model")
    assert result.exit_code == 0, (result.output, result.exception)
    assert snapshot(project_output) == expected
