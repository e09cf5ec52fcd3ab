"""Temporary directories and multi-file replacement that recover from a killed process.

A temporary directory `.draft-<id>` exists only while its process holds `.draft-<id>.lock`. The
operating system releases the lock of a killed process, which marks the directory as orphaned.

A replacement is a transaction with a rollback journal. Every old entry is moved out before any
new entry is moved in, so the target directory never holds both at once.
"""

import json
import os
import re
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock

from evenhand.core.exceptions import EvenhandWarning, InputError

STAGED, BACKUP, JOURNAL = "staged", "backup", "journal.json"
_COMMIT_LOCK = ".draft-commit.lock"
_TEMPORARY_NAME = re.compile(r"\.draft-([0-9a-f]{32}(\.lock)?|commit\.lock)")


@contextmanager
def create_temporary_directory(parent: Path) -> Iterator[Path]:
    """Yield a private directory in `parent`, after removing those of killed processes."""
    remove_orphans(parent)
    directory = parent / f".draft-{uuid4().hex}"
    with _hold_lock(directory.with_suffix(".lock")):
        directory.mkdir(mode=0o700)
        try:
            (directory / STAGED).mkdir()
            yield directory
        finally:
            _remove_unless_pending(directory)


def commit_entries(temporary_directory: Path) -> None:
    """Move all staged entries to the parent of `temporary_directory`, or none of them."""
    parent, staged = temporary_directory.parent, temporary_directory / STAGED
    backup, journal = temporary_directory / BACKUP, temporary_directory / JOURNAL
    names = sorted(entry.name for entry in staged.iterdir())
    backup.mkdir()
    with _hold_lock(parent / _COMMIT_LOCK):
        for interrupted in _list_pending(parent):
            _roll_back(interrupted)
        try:
            journal.write_text(json.dumps(names))
            for name in names:
                if os.path.lexists(parent / name):
                    (parent / name).rename(backup / name)
            for name in names:
                (staged / name).rename(parent / name)
        except BaseException:
            _roll_back(temporary_directory)
            raise
        journal.unlink()


def recover_directory(directory: Path) -> None:
    """Wait for a running commit in `directory`, and roll back any that was interrupted."""
    if not _list_pending(directory):
        return
    try:
        with _hold_lock(directory / _COMMIT_LOCK):
            # A running commit holds this lock, so each remaining journal is an interrupted one's.
            interrupted = _list_pending(directory)
            for temporary_directory in interrupted:
                _roll_back(temporary_directory)
    except OSError as error:
        raise InputError(
            f"A write to {directory} was interrupted, and its previous contents cannot be "
            f"restored: {error.strerror}. Make the directory writable, and try again."
        ) from None
    if interrupted:
        message = f"A write to {directory} was interrupted. Its previous contents are restored."
        warnings.warn(message, EvenhandWarning, stacklevel=2)


def remove_orphans(directory: Path) -> None:
    """Recover `directory`, and delete the temporary entries that no running process holds."""
    recover_directory(directory)
    for lock_path in {entry.with_suffix(".lock") for entry in _list_temporary(directory)}:
        # The timeout on the lock of a running process is an OSError.
        with suppress(OSError), _hold_lock(lock_path, blocking=False):
            _remove_unless_pending(lock_path.with_suffix(""))


@contextmanager
def _hold_lock(path: Path, blocking: bool = True) -> Iterator[None]:
    with FileLock(path, blocking=blocking):
        try:
            yield
        finally:
            with suppress(OSError):  # On Windows, FileLock deletes the file when it is released.
                path.unlink()


def _list_temporary(directory: Path) -> list[Path]:
    """Return this user's temporary entries. Another user's journal must not move our files."""
    entries = []
    for entry in directory.glob(".draft-*"):
        with suppress(FileNotFoundError):
            is_owned = not hasattr(os, "geteuid") or entry.lstat().st_uid == os.geteuid()
            if is_owned and _TEMPORARY_NAME.fullmatch(entry.name) and not entry.is_symlink():
                entries.append(entry)
    return entries


def _list_pending(directory: Path) -> list[Path]:
    return [entry for entry in _list_temporary(directory) if (entry / JOURNAL).exists()]


def _remove_unless_pending(temporary_directory: Path) -> None:
    """Keep a directory with a journal, because it holds the only copy of the old entries."""
    if not (temporary_directory / JOURNAL).exists():
        shutil.rmtree(temporary_directory, ignore_errors=True)


def _roll_back(temporary_directory: Path) -> None:
    """Undo a partial commit. This is idempotent, so it can itself be interrupted."""
    parent, staged = temporary_directory.parent, temporary_directory / STAGED
    journal = temporary_directory / JOURNAL
    try:
        names = json.loads(journal.read_bytes())
    except (FileNotFoundError, ValueError):
        names = []  # No entry is moved before the journal is complete.
    for entry in list(parent.iterdir()):
        if entry.name in names and not os.path.lexists(staged / entry.name):
            entry.rename(staged / entry.name)
    for entry in list((temporary_directory / BACKUP).iterdir()):
        entry.rename(parent / entry.name)
    journal.unlink(missing_ok=True)
