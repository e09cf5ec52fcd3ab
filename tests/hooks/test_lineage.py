"""Lineage and publication, on the toy project beside this file. Its artifacts have random ids."""

import hashlib
import json
import os
import shlex
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

from evenhand.core.utils import digests
from evenhand.pipeline_registry import register_pipelines

TABLE_CSV = "sex,hired\nf,1\nm,0\n"
OUTPUT_DIRECTORY = Path("out")
RUN_SCRIPT = """
from kedro.framework.cli.project import run
from kedro.framework.project import configure_project
configure_project("toy")
run()
"""


@pytest.fixture
def run_toy(tmp_path, monkeypatch, kedro_run):
    shutil.copytree(Path(__file__).parent / "toy", tmp_path, dirs_exist_ok=True)
    (tmp_path / "table.csv").write_text(TABLE_CSV)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "src")

    def invoke(command="", status=0):
        digests._parse_source_file.cache_clear()  # as in a new process
        result = kedro_run("toy", "--env", "custom", *shlex.split(command))
        assert result.exit_code == status, (result.output, result.exception)
        return result.output

    yield invoke
    for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
        del sys.modules[name]


def start_run(mode, *arguments, prelude=""):
    return subprocess.Popen(
        [sys.executable, "-c", prelude + RUN_SCRIPT, "--env", "custom", *arguments],
        env=os.environ | {"TOY_MODE": mode, "PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def read_published_metrics():
    """Return the published metrics, after asserting that all results have one lineage."""
    metrics = json.loads((OUTPUT_DIRECTORY / "metrics.json").read_text())
    assert metrics["rows"] == metrics["weights"]["rows"]
    assert (OUTPUT_DIRECTORY / "figures/last.txt").read_text() == metrics["weights"]["id"]
    return metrics


def list_versions(file):
    return sorted(path.name for path in (OUTPUT_DIRECTORY / "private" / file).glob("[!.]*"))


def test_run_record_contains_provenance(run_toy):
    run_toy("--params seed=7")
    (record,) = (
        json.loads(path.read_text()) for path in OUTPUT_DIRECTORY.glob("private/runs/*.json")
    )
    assert record["seed"] == 7 and record["parameters"]["data"]["label"] == "hired"
    assert record["data"] == {"table.csv": hashlib.sha256(TABLE_CSV.encode()).hexdigest()}
    assert {"python", "evenhand", "kedro", "torch"} <= record["versions"].keys()
    assert set(record["artifacts"].values()) == set(list_versions("rows.json"))
    assert str(Path.cwd()) not in json.dumps(read_published_metrics())
    assert (OUTPUT_DIRECTORY / "private/.gitignore").read_text() == "*\n"
    assert "rows about people" in (OUTPUT_DIRECTORY / "private/PRIVATE.txt").read_text()


def test_separate_pipelines_publish_only_after_evaluation(run_toy):
    run_toy("--pipelines ingestion")
    run_toy("--pipelines training")
    assert not (OUTPUT_DIRECTORY / "metrics.json").exists()
    run_toy("--pipelines evaluation")
    assert read_published_metrics()["rows"]["count"] == 2


def test_rerun_keeps_old_versions_and_removes_old_figures(run_toy):
    run_toy()
    run_toy("--params seed=1")
    assert len(list_versions("weights.json")) == 2
    assert {path.name for path in (OUTPUT_DIRECTORY / "figures").iterdir()} == {
        "seed-1.txt",
        "last.txt",
    }


def append_text(path, text):
    with Path(path).open("a") as file:
        file.write(text)


def get_weights_path():
    return next(OUTPUT_DIRECTORY.glob("private/weights.json/*/weights.json"))


@pytest.mark.parametrize(
    ("change", "options", "reason", "pipeline_names"),
    [
        (
            lambda run_toy: run_toy("--pipelines ingestion"),
            "",
            "another version of rows",
            "training",
        ),
        (lambda _: None, "--params split.test=0.3", "another value of split.test", "training"),
        (lambda _: None, "--params seed=1", "another value of seed", "ingestion,training"),
        (
            lambda _: append_text("table.csv", "f,0\n"),
            "",
            "other data than table",
            "ingestion,training",
        ),
        (
            lambda _: append_text("src/toy/arithmetic.py", "X = 1"),
            "",
            "source code",
            "ingestion,training",
        ),
        (
            lambda _: append_text(get_weights_path(), " "),
            "",
            "weights is missing or was altered",
            "training",
        ),
        (lambda _: get_weights_path().unlink(), "", "weights is missing", "training"),
        (
            lambda _: shutil.rmtree(OUTPUT_DIRECTORY / "private"),
            "",
            "no finished run",
            "ingestion,training",
        ),
    ],
)
def test_stale_input_error_contains_working_rebuild_command(
    run_toy, snapshot, change, options, reason, pipeline_names
):
    run_toy()
    change(run_toy)
    before = snapshot(OUTPUT_DIRECTORY, private=True)
    message = run_toy(f"--pipelines evaluation {options}", status=2)
    assert reason in message and "Traceback" not in message
    assert snapshot(OUTPUT_DIRECTORY, private=True) == before

    command = message.splitlines()[-1].strip()
    assert command == " ".join(
        f"kedro run --env custom {options} --pipelines {pipeline_names},evaluation".split()
    )
    old = read_published_metrics()
    run_toy(command.removeprefix("kedro run --env custom"))
    assert read_published_metrics()["weights"] != old["weights"]


def test_artifact_stays_current_after_unrelated_changes(run_toy):
    run_toy()
    before = read_published_metrics()["weights"]
    append_text("src/toy/report.py", "X = 1")
    append_text("src/toy/arithmetic.py", "# A comment.")
    run_toy("--pipelines evaluation --params evaluation.epsilon=0.123")
    assert read_published_metrics()["weights"] == before


def test_run_without_intermediate_pipeline_is_rejected(run_toy):
    run_toy()
    assert "another version of rows" in run_toy("--pipelines ingestion,evaluation", status=2)


def test_failed_run_artifacts_are_not_loaded(run_toy, monkeypatch):
    run_toy()
    before = read_published_metrics()
    monkeypatch.setenv("TOY_MODE", "fail")
    run_toy(status=1)
    assert len(list_versions("rows.json")) == 2
    run_toy("--pipelines evaluation")
    assert read_published_metrics() == before


def test_run_killed_while_saving_keeps_results_and_resumes(run_toy, snapshot):
    run_toy()
    before = snapshot(OUTPUT_DIRECTORY)
    with start_run("kill", "--params", "seed=1") as killed:
        assert killed.wait() == -signal.SIGKILL
    assert (len(list_versions("weights.json")), len(list_versions("figures"))) == (2, 1)
    assert snapshot(OUTPUT_DIRECTORY) == before
    run_toy("--pipelines evaluation")
    assert snapshot(OUTPUT_DIRECTORY) == before

    run_toy("--only-missing-outputs --params seed=1")
    assert read_published_metrics()["rows"]["seed"] == 1
    assert len(list_versions("weights.json")) == 2


def test_rerun_deletes_temporary_directory_of_killed_run(run_toy):
    with start_run("kill") as killed:
        assert killed.wait() == -signal.SIGKILL
    assert list(OUTPUT_DIRECTORY.glob("private/figures/.draft-*/**/*.txt"))
    run_toy("--pipelines ingestion")
    assert not list(OUTPUT_DIRECTORY.rglob(".draft-*"))


KILL_WHILE_PUBLISHING = """
import os, signal, sys
def kill_at_rename(event, paths):
    if event == "os.rename" and str(paths[1]) == os.path.abspath("out/metrics.json"):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(kill_at_rename)
"""


def test_next_run_restores_results_after_kill_while_publishing(run_toy, snapshot, monkeypatch):
    run_toy()
    expected = snapshot(OUTPUT_DIRECTORY)
    with start_run("", "--params", "seed=1", prelude=KILL_WHILE_PUBLISHING) as killed:
        assert killed.wait() == -signal.SIGKILL
    assert (OUTPUT_DIRECTORY / "figures/seed-1.txt").exists() and not (
        OUTPUT_DIRECTORY / "metrics.json"
    ).exists()
    monkeypatch.setenv("TOY_MODE", "fail")
    with pytest.warns(UserWarning, match="was interrupted"):
        run_toy(status=1)
    assert snapshot(OUTPUT_DIRECTORY) == expected


@pytest.mark.parametrize(
    "parameter",
    ["output", "source.table", "source.test_table", "reproduction.output", "reproduction.docs"],
)
def test_url_parameter_is_rejected_before_any_write(run_toy, parameter):
    expected = set(Path().iterdir())
    message = run_toy(f"--params {parameter}=memory://bucket", status=2)
    assert f"{parameter}: memory://bucket is a URL" in message
    assert set(Path().iterdir()) == expected


def test_url_in_catalog_is_rejected(run_toy):
    catalog = Path("conf/base/catalog.yml")
    catalog.write_text(catalog.read_text().replace("${_private}/weights", "memory://bucket/w"))
    assert "memory://bucket/w.json is a URL" in run_toy(status=2)
    assert not OUTPUT_DIRECTORY.exists()


@pytest.mark.parametrize("is_in_catalog", [False, True])
def test_output_expands_home_directory(run_toy, monkeypatch, tmp_path, is_in_catalog):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    if is_in_catalog:
        catalog = Path("conf/base/catalog.yml")
        catalog.write_text(catalog.read_text().replace("${parameter:output}", "~/results"))
    run_toy("" if is_in_catalog else "--params output=~/results")
    assert Path("home/results/metrics.json").exists() and not Path("~").exists()


def test_concurrent_runs_load_only_own_artifacts(run_toy):
    with start_run("wait", "--params", "seed=1") as slow_run:
        while slow_run.stdout.readline() != "waiting\n":
            assert slow_run.poll() is None
        run_toy("--params seed=2")
        assert read_published_metrics()["rows"]["seed"] == 2
        slow_run.communicate("\n")
    assert slow_run.returncode == 0
    assert read_published_metrics()["rows"]["seed"] == 1
    run_toy("--pipelines evaluation --params seed=1")
    assert read_published_metrics()["rows"]["seed"] == 1


def test_only_missing_outputs_rebuilds_only_stale_artifacts(run_toy):
    run_toy()
    first = read_published_metrics()
    run_toy("--only-missing-outputs")
    assert read_published_metrics() == first and len(list_versions("metrics.json")) == 1
    run_toy("--only-missing-outputs --params split.test=0.3")
    assert (
        read_published_metrics()["rows"] == first["rows"]
        and read_published_metrics()["weights"]["value"] == 0.6
    )


def test_load_versions_restores_old_results(run_toy):
    run_toy()
    first = read_published_metrics()
    run_toy()
    run_toy(f"--pipelines evaluation --load-versions weights:{list_versions('weights.json')[0]}")
    assert read_published_metrics() == first


def test_load_versions_warns_about_changed_parameters(run_toy):
    run_toy("--params seed=1")
    run_toy()
    with pytest.warns(UserWarning, match="rows was made with another value of seed"):
        run_toy(
            f"--pipelines evaluation --load-versions weights:{list_versions('weights.json')[0]}"
        )
    assert read_published_metrics()["rows"]["seed"] == 1
    assert read_published_metrics()["provenance"]["old_versions"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--pipelines evaluation --load-versions weights:{old},rows:{new}", "another version"),
        ("--pipelines evaluation --load-versions wieghts:{old}", "wieghts"),
        ("--pipelines evaluation --load-versions weights:1999", "no complete version 1999"),
        ("--load-versions weights:{old}", "does not load from an earlier one"),
    ],
)
def test_load_versions_rejects_mixed_or_unused_versions(run_toy, options, message):
    run_toy()
    run_toy()
    old, new = list_versions("weights.json")
    assert message in run_toy(options.format(old=old, new=new), status=2)


@pytest.mark.parametrize("name", ["metrics.json", "figures/user.png", "private/notes.txt"])
def test_run_does_not_overwrite_user_file(run_toy, snapshot, name):
    (OUTPUT_DIRECTORY / name).parent.mkdir(parents=True)
    (OUTPUT_DIRECTORY / name).write_text("user")
    assert "not written by an Evenhand run" in run_toy(status=2)
    assert snapshot(OUTPUT_DIRECTORY, private=True) == {name: b"user"}


def test_rerun_keeps_user_files_after_private_directory_is_deleted(run_toy):
    run_toy()
    for name in ("notes.txt", "figures/user.png"):
        (OUTPUT_DIRECTORY / name).write_text("user")
    shutil.rmtree(OUTPUT_DIRECTORY / "private")
    run_toy("--params seed=1")
    assert read_published_metrics()["rows"]["seed"] == 1
    assert (
        (OUTPUT_DIRECTORY / "notes.txt").read_text()
        == (OUTPUT_DIRECTORY / "figures/user.png").read_text()
        == "user"
    )


def test_catalog_outside_run_loads_last_finished_run(run_toy, monkeypatch):
    from kedro.framework.session import KedroSession

    run_toy()
    monkeypatch.setenv("TOY_MODE", "fail")
    run_toy(status=1)
    with KedroSession.create(env="custom") as session:
        assert session.load_context().catalog.load("rows") == read_published_metrics()["rows"]


@pytest.mark.parametrize(
    ("node_name", "is_changed"), [("write_report", True), ("build_dataset", False)]
)
def test_template_edit_changes_only_report_digest(tmp_path, monkeypatch, node_name, is_changed):
    (node,) = register_pipelines()["__default__"].only_nodes(node_name).nodes
    package = sys.modules["evenhand"]
    copy = shutil.copytree(package.__path__[0], tmp_path / "evenhand", symlinks=True)
    monkeypatch.setattr(package, "__path__", [str(copy)])
    before = digests.hash_source(node.func.__module__)
    append_text(copy / "core/reporting/templates/report.css", "p { color: red }")
    digests._parse_source_file.cache_clear()
    assert (digests.hash_source(node.func.__module__) != before) == is_changed


def test_memory_input_is_recomputed_for_selected_node(run_toy):
    run_toy()
    before = read_published_metrics()
    run_toy("--from-nodes train")
    after = read_published_metrics()
    assert after["rows"] == before["rows"] and after["weights"]["id"] != before["weights"]["id"]


SQL_TABLE = "{type: pandas.SQLTableDataset, table_name: people, credentials: {con: 'sqlite:///db'}}"
PARQUET_TABLE = "{type: pandas.ParquetDataset, filepath: people.parquet}"


def write_people(hired):
    frame = pd.DataFrame({"sex": "f", "hired": hired})
    frame.to_parquet("people.parquet")
    with closing(sqlite3.connect("db")) as connection:
        frame.to_sql("people", connection, index=False, if_exists="replace")


def define_catalog_table(entry):
    """Define `table` in the environment's catalog, and remove `source` from its parameters."""
    Path("conf/custom/catalog.yml").write_text(f"table: {entry}")
    parameters_path = Path("conf/custom/parameters.yml")
    parameters_path.write_text(parameters_path.read_text().partition("\n")[2])


@pytest.mark.parametrize("entry", [SQL_TABLE, PARQUET_TABLE], ids=["sql", "parquet"])
def test_catalog_table_staleness_follows_loaded_data(run_toy, entry):
    define_catalog_table(entry)
    write_people([1, 0, 1])
    assert "Replacing" not in run_toy()
    first = read_published_metrics()
    assert first["rows"]["count"] == 3 and list(first["provenance"]["data"]) == ["table"]
    write_people([1, 0, 1])
    run_toy("--only-missing-outputs")
    assert read_published_metrics() == first

    write_people([1, 0, 0])
    assert "other data than table" in run_toy("--pipelines evaluation", status=2)
    run_toy("--only-missing-outputs")
    second = read_published_metrics()
    assert second["rows"]["id"] != first["rows"]["id"]
    assert second["provenance"]["data"] != first["provenance"]["data"]


@pytest.mark.parametrize(
    ("entry", "expected_message"),
    [
        (SQL_TABLE.replace("///db", "///empty"), "Cannot load the catalog entry table"),
        ("{type: text.TextDataset, filepath: table.csv}", "table loads a str"),
    ],
)
def test_unusable_catalog_table_is_rejected(run_toy, entry, expected_message):
    define_catalog_table(entry)
    assert expected_message in run_toy(status=2)
    assert not OUTPUT_DIRECTORY.exists()
