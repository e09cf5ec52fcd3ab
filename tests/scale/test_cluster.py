"""Jobs and scoring on a real cluster, whose workers are processes on loopback."""

import json
import os
import signal
import socket
import sys
import threading
import time
from concurrent.futures import CancelledError

import dask
import joblib
import pytest
from click.testing import CliRunner
from distributed import Client, LocalCluster, WorkerPlugin

from evenhand.commands.main import main
from evenhand.core.exceptions import InputError
from evenhand.core.parameters.alternatives import AlternativesParameters
from evenhand.core.parameters.data import DataParameters, SplitParameters
from evenhand.core.parameters.decision import DecisionParameters
from evenhand.core.parameters.disentanglement import DisentanglementParameters
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.parameters.reproduction import ReproductionParameters
from evenhand.core.parameters.targets import Targets
from evenhand.core.stages.alternatives import fit_alternatives
from evenhand.core.stages.classifier import fit_classifier
from evenhand.core.stages.dataset import prepare_dataset, read_roles
from evenhand.core.stages.preprocessing import prepare_splits
from evenhand.core.utils import cluster as cluster_module
from evenhand.core.utils import digests
from evenhand.core.utils.cluster import execute_jobs, use_cluster
from evenhand.pipelines.reproduction.nodes import run_experiments

WORKER_COUNT, RESTART_TIMEOUT_SECONDS = 2, 120


def start_cluster(worker_count, processes=True):
    return LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        processes=processes,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address=None,
        # Dask serves a health page even without a dashboard.
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        memory_limit=0,
        silence_logs=50,
    )


@pytest.fixture(scope="module")
def client():
    # LocalCluster closes for good a worker that is absent 15 s after it died. A slow restart, or
    # the next test's kill, would trigger that, until no worker is left.
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1 day"}),
        start_cluster(WORKER_COUNT) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def kill_marker(client, tmp_path):
    """Kill the first worker that finishes a job. Yield the path of a file that records it."""
    marker_path = tmp_path / "killed"

    class KillOnce(WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if (start, finish) == ("executing", "memory"):
                try:
                    marker_path.touch(exist_ok=False)
                except FileExistsError:
                    return
                os.kill(os.getpid(), signal.SIGKILL)

    client.register_plugin(KillOnce(), name="kill")
    yield marker_path
    client.wait_for_workers(WORKER_COUNT, RESTART_TIMEOUT_SECONDS)
    client.unregister_worker_plugin("kill")


def test_cluster_scores_match_local_after_worker_is_killed(
    client, kill_marker, predict, rows, dataset
):
    column = rows.select_dtypes("number").columns[0]
    values = ["soon", *rows[column][551:].astype(str)]
    rows[550:].assign(**{column: values}).to_parquet(dataset / "part.11.parquet")
    options = ["--keep", "serial", "--reasons", "2"]
    local = predict(dataset, *options)
    remote = predict(dataset, *options, "--scheduler", client.scheduler.address)
    assert remote.exit_code == 0 and kill_marker.exists()
    assert (remote.written, remote.stdout) == (local.written, local.stdout)
    assert set(local.stderr.splitlines()) <= set(remote.stderr.splitlines())
    assert "the text in 1 row(s)" in remote.stderr and "soon" not in remote.stderr


def test_invalid_file_error_names_file_and_writes_nothing(client, predict, rows, dataset, tmp_path):
    rows[["serial"]].to_parquet(dataset / "part.11.parquet")
    result = predict(dataset, "--scheduler", client.scheduler.address)
    assert result.exit_code == 2 and "part.11.parquet: The table has no column" in result.stderr
    assert list((tmp_path / "out").iterdir()) == []


def test_cluster_experiments_match_local_after_worker_is_killed(client, kill_marker, tmp_path):
    def run_reproduction(name, scheduler):
        parameters = ReproductionParameters(
            run="*/adult",
            seeds=2,
            workers=1,
            max_steps=3,
            output=str(tmp_path / name),
            docs=str(tmp_path / name),
        )
        return run_experiments(parameters, 0, "cpu", scheduler)["records"]

    remote = run_reproduction("remote", client.scheduler.address)
    assert kill_marker.exists()
    assert remote and remote == run_reproduction("local", None)


@pytest.mark.usefixtures("small_chunks")
def test_cluster_audit_matches_local_after_worker_is_killed(
    client, kill_marker, loans_directory, tmp_path, monkeypatch
):
    def run_audit(name, *options):
        arguments = ["audit", str(loans_directory), "--score=p", "--sensitive=group", *options]
        result = CliRunner().invoke(main, [*arguments, f"--out={tmp_path / name}"])
        assert result.exit_code == 0, result.output
        return (tmp_path / name / "metrics.json").read_text()

    remote = run_audit("remote", "--scheduler", client.scheduler.address)
    monkeypatch.setattr("evenhand.core.streaming.audit.MAX_LOADED_CELLS", 0)
    assert kill_marker.exists() and remote == run_audit("local")


@pytest.mark.filterwarnings("ignore::evenhand.EvenhandWarning")
def test_cluster_alternatives_match_local_after_worker_is_killed(client, kill_marker, make_loans):
    data = DataParameters(label="repaid", favourable=[1], sensitive=["group"], score=["p"])
    dataset = prepare_dataset(read_roles(make_loans(400, 0), None, data), SplitParameters(), 0)
    encoder, train, validation, test = prepare_splits(dataset, EncodingParameters())
    goals = (train, validation, Targets(min_impact_ratio=0.8), DecisionParameters())
    training = (DisentanglementParameters(max_steps=3, small_table=0), 0, "cpu")
    model = fit_classifier(encoder, *goals, *training)

    def predict_alternatives(scheduler):
        search = fit_alternatives(
            model, *goals, AlternativesParameters(proxies=0), *training, scheduler
        )
        return {
            each.name: each.model.selected.predict(test.encoded).logits.tolist()
            for each in search.alternatives
        }

    remote = predict_alternatives(client.scheduler.address)
    assert kill_marker.exists() and len(remote) > 2 and remote == predict_alternatives(None)


def test_cluster_grid_matches_local_run_after_worker_is_killed(
    client, kill_marker, run_command, make_loans, tmp_path
):
    def read_metrics(name):
        return json.loads((tmp_path / name / "metrics.json").read_text())

    make_loans(300, 0).to_csv(table := tmp_path / "loans.csv", index=False)
    make_loans(100, 1).to_csv(tmp_path / "test.csv", index=False)
    options = ["--drop=p", "--max-parity-gap=1", "--test", tmp_path / "test.csv"]
    run_command(table, tmp_path / "local", *options)
    options += ["--grid=seed=0,1", "--scheduler", client.scheduler.address]
    run_command(table, tmp_path / "grid", *options)
    assert kill_marker.exists() and read_metrics("grid")["kind"] == "comparison"
    assert read_metrics("local") == read_metrics("grid/seed=0") != read_metrics("grid/seed=1")


@pytest.mark.parametrize(
    ("grid", "message"),
    [("seed=0", "needs 2 to"), ("seed=1,1", "repeats"), ("sede=0,1", "did you mean seed")],
)
def test_invalid_grid_is_rejected_before_any_run(loans_directory, tmp_path, grid, message):
    arguments = [
        "run",
        str(loans_directory),
        "--label=repaid",
        "--favourable=1",
        "--sensitive=group",
    ]
    result = CliRunner().invoke(main, [*arguments, f"--grid={grid}", f"--out={tmp_path}"])
    assert result.exit_code == 2 and message in result.stderr and not any(tmp_path.iterdir())


def test_worker_with_other_source_is_rejected(client, monkeypatch):
    client_pid = os.getpid()
    with use_cluster(client.scheduler.address):
        monkeypatch.setattr(cluster_module, "hash_package", lambda: str(os.getpid() == client_pid))
        with pytest.raises(InputError, match="joined the cluster has other source"):
            list(execute_jobs([joblib.delayed(os.getpid)()]))
    with pytest.raises(InputError, match="other source"), use_cluster(client.scheduler.address):
        pass


def test_package_digest_changes_with_source(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "__file__", str(tmp_path / "core" / "utils" / "digests.py"))

    def hash_with(source):
        (tmp_path / "module.py").write_bytes(source)
        return digests.hash_package.__wrapped__()

    assert hash_with(b"x = 1\r\n") == hash_with(b"x = 1\n") != hash_with(b"x = 2\n")


def test_single_worker_runs_jobs_and_its_failure_raises_input_error():
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        start_cluster(1) as cluster,
    ):
        with use_cluster(cluster.scheduler_address):
            assert dict(execute_jobs([joblib.delayed(os.getpid)()]))[0] != os.getpid()
        with pytest.raises(InputError, match="died"), use_cluster(cluster.scheduler_address):
            list(execute_jobs([joblib.delayed(os._exit)(1)]))


def test_execute_jobs_times_out_after_last_worker_stops(monkeypatch):
    with start_cluster(1, processes=False) as cluster, use_cluster(cluster.scheduler_address):
        monkeypatch.setattr(cluster_module, "WORKER_TIMEOUT_SECONDS", 0.5)
        results = execute_jobs(joblib.delayed(time.sleep)(0.1) for _ in range(100))
        next(results)
        time.sleep(0.3)  # Some jobs finish, and their results are unread when the worker stops.
        cluster.sync(cluster.workers[0].close)
        # Closing the cluster turns an endless wait into a CancelledError.
        (stop_timer := threading.Timer(20, cluster.close)).start()
        with pytest.raises(InputError, match=r"has had no workers for 0\.5 seconds"):
            list(results)
        stop_timer.cancel()


def test_stopped_scheduler_raises_input_error(monkeypatch):
    monkeypatch.setattr(cluster_module, "CONNECT_TIMEOUT_SECONDS", 3)
    with start_cluster(1, processes=False) as cluster:
        stop_timer = threading.Timer(0.3, cluster.close)
        with pytest.raises(InputError, match="stopped"), use_cluster(cluster.scheduler_address):
            stop_timer.start()
            list(execute_jobs(joblib.delayed(time.sleep)(0.1) for _ in range(1000)))
        stop_timer.join()


def test_client_close_error_does_not_replace_input_error(client, monkeypatch):
    close_client = Client.close

    def close_and_raise(self):
        close_client(self)
        raise RuntimeError("dictionary changed size during iteration")

    monkeypatch.setattr(Client, "close", close_and_raise)
    with pytest.raises(InputError, match="stopped"), use_cluster(client.scheduler.address):
        raise CancelledError


def test_unresponsive_scheduler_exits_with_2(predict, dataset, monkeypatch):
    monkeypatch.setattr(cluster_module, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        result = predict(
            dataset, "--scheduler", f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}"
        )
    assert (result.exit_code, result.written) == (
        2,
        None,
    ) and "No Dask scheduler answers" in result.stderr


def test_scheduler_without_workers_is_rejected(predict, dataset, monkeypatch):
    monkeypatch.setattr(cluster_module, "WORKER_TIMEOUT_SECONDS", 0.2)
    with start_cluster(0) as cluster:
        assert "has no workers" in predict(dataset, "--scheduler", cluster.scheduler_address).stderr


def test_worker_with_other_version_is_rejected(client, monkeypatch):
    client_pid = os.getpid()
    monkeypatch.setattr(
        cluster_module, "version", lambda _: "2" if os.getpid() == client_pid else "1"
    )
    with pytest.raises(InputError, match="lacks Evenhand 2"), use_cluster(client.scheduler.address):
        pass


def test_missing_dask_error_names_extra(predict, dataset, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "`cluster` extra" in predict(dataset, "--scheduler", "unused").stderr
    assert predict(dataset).exit_code == 0
