"""Atomic writes under SIGKILL, failed renames and concurrent writers."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from evenhand.core.exceptions import EvenhandWarning, InputError
from evenhand.core.io.atomic import replace_entries, write_file_atomically
from evenhand.core.io.transactions import recover_directory, remove_orphans
from evenhand.core.persistence.directory import load_model, save_model
from evenhand.core.reporting.audit_files import write_results

MODEL = Path(__file__).parents[1] / "fixtures/format_1/model"
# Kills the process before the nth rename or deletion; n is the first argument.
KILL_SCRIPT = """
import itertools, os, signal, sys
from pathlib import Path
from evenhand.core.io.atomic import replace_entries, write_file_atomically
from evenhand.core.io.transactions import recover_directory
counter, directory = itertools.count(), Path(sys.argv[2])
def kill_at_event(event, _):
    if event in ("os.rename", "os.remove") and next(counter) == int(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(kill_at_event)
"""
REPLACE_ENTRIES = """
with replace_entries(directory) as staging_directory:
    (staging_directory / "model").mkdir()
    for name in ("added", "model/weights", "report"):
        (staging_directory / name).write_text("new")
"""
OLD = {"model/weights": b"old", "report": b"old"}
NEW = dict.fromkeys(["added", *OLD], b"new")


def run_until_killed(code, event_index, directory):
    """Return whether the process reached `event_index`, and so was killed."""
    command = [sys.executable, "-c", KILL_SCRIPT + code, str(event_index), directory]
    status = subprocess.run(command, check=False).returncode
    assert status in (0, -signal.SIGKILL)
    return status != 0


def create_old_results(directory):
    (directory / "model").mkdir(parents=True)
    for name, content in OLD.items():
        (directory / name).write_bytes(content)
    return directory


@pytest.mark.filterwarnings("ignore::evenhand.EvenhandWarning")
def test_kill_at_each_step_never_mixes_entries_and_recovers(tmp_path, snapshot):
    outcomes = []
    for event_index in itertools.count():
        directory = create_old_results(tmp_path / str(event_index))
        if not run_until_killed(REPLACE_ENTRIES, event_index, directory):
            break
        visible = {data for name, data in snapshot(directory).items() if name[0] != "."}
        assert len(visible) <= 1
        remove_orphans(directory)
        assert not list(directory.glob(".*"))
        outcomes.append(snapshot(directory))
    # Two renames out, three renames in, and the deletion of the journal precede the commit.
    assert outcomes == [OLD] * 6 + [NEW] * (len(outcomes) - 6) and outcomes[-1] == NEW


@pytest.mark.filterwarnings("ignore::evenhand.EvenhandWarning")
@pytest.mark.parametrize("event_index", range(6))
def test_kill_during_recovery_keeps_old_entries(tmp_path, snapshot, event_index):
    assert run_until_killed(REPLACE_ENTRIES, 5, create_old_results(tmp_path))
    assert run_until_killed("recover_directory(directory)", event_index, tmp_path)
    remove_orphans(tmp_path)
    assert snapshot(tmp_path) == OLD


@pytest.mark.filterwarnings("ignore::evenhand.EvenhandWarning")
@pytest.mark.parametrize("failure_count", [1, 100])
@pytest.mark.parametrize("rename_index", range(4))
def test_failed_rename_keeps_previous_audit(tmp_path, snapshot, rename_index, failure_count):
    write_results({"kind": "audit", "version": 1}, "old", {}, tmp_path)
    expected, counter, rename = snapshot(tmp_path), itertools.count(), os.rename

    def rename_or_fail(*paths):
        if 0 <= next(counter) - rename_index < failure_count:
            raise OSError(errno.EIO, "Input/output error")
        rename(*paths)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="Input/output"):
        patch.setattr(os, "rename", rename_or_fail)
        write_results({"kind": "audit", "version": 2}, "new", {}, tmp_path)
    if failure_count > 1:
        remove_orphans(tmp_path)
    assert snapshot(tmp_path) == expected


@pytest.mark.parametrize("path", [".", "model"])
def test_load_model_restores_model_after_kill_between_renames(tmp_path, path):
    shutil.copytree(MODEL, tmp_path / "model")
    assert run_until_killed(REPLACE_ENTRIES, 3, tmp_path)
    with pytest.warns(EvenhandWarning, match="was interrupted"):
        assert load_model(tmp_path / path).schema == load_model(MODEL).schema


def test_recovery_that_cannot_rename_raises_input_error(tmp_path, monkeypatch):
    assert run_until_killed(REPLACE_ENTRIES, 1, create_old_results(tmp_path))

    def deny_rename(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(os, "rename", deny_rename)
    with pytest.raises(InputError, match=r"was interrupted.*Read-only"):
        recover_directory(tmp_path)


def test_write_deletes_orphans_but_not_live_or_foreign_directories(tmp_path, snapshot):
    code = "with write_file_atomically(directory / 'killed.csv') as path: path.write_text('rows')"
    (tmp_path / ".draft-chapter1").mkdir()
    (tmp_path / ".draft-chapter1/text").write_text("mine")
    with write_file_atomically(tmp_path / "live.csv") as live_path:
        live_path.write_text("live")
        assert run_until_killed(code, 0, tmp_path)
        assert b"rows" in snapshot(tmp_path).values()
        assert not run_until_killed(code.replace("rows", "rerun"), 100, tmp_path)
    expected = {"live.csv": b"live", "killed.csv": b"rerun", ".draft-chapter1/text": b"mine"}
    assert snapshot(tmp_path) == expected


def test_concurrent_replacements_leave_one_writers_entries(tmp_path, snapshot):
    def write_entries(writer_index):
        with replace_entries(tmp_path) as staging_directory:
            for name in "abc":
                (staging_directory / name).write_text(str(writer_index))

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(write_entries, range(60)))
    files = snapshot(tmp_path)
    assert files.keys() == set("abc") and len(set(files.values())) == 1


@pytest.mark.parametrize("path", ["memory://bucket/x", Path("memory://bucket"), "file:///x"])
def test_save_rejects_url(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="is a URL"):
        save_model(load_model(MODEL), path)
    with pytest.raises(InputError, match="is a URL"):
        write_results({"kind": "audit"}, "", {}, path)
    assert not list(tmp_path.iterdir())


def test_save_expands_home_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    save_model(load_model(MODEL), "~/model")
    write_results({"kind": "audit"}, "", {}, "~/audit")
    assert load_model("~/model").schema == load_model(MODEL).schema
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert {path.name for path in (tmp_path / "home").iterdir()} == {"model", "audit"}
