"""A study's output directory, whose published results change only when a run finishes."""

import json
import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from evenhand.core.exceptions import InputError
from evenhand.core.io.atomic import check_output_path, replace_entries, write_file_atomically
from evenhand.core.io.transactions import recover_directory, remove_orphans
from evenhand.datasets.artifact import PRIVATE_MARKER_NAME


class OutputDirectory:
    """The published results, and `private/` with all versions and a manifest of current ones."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.private_directory = path / "private"
        self._manifest_path = self.private_directory / "manifest.json"
        # The list of published files is outside private/, which users may delete.
        self._listing_path = path / ".evenhand-published.json"

    def read_manifest(self) -> dict[str, str]:
        """Return the version of each artifact as of the last finished run."""
        return _read_json(self._manifest_path) or {}

    def recover(self) -> None:
        """Roll back an interrupted publication, and delete the temporary files of killed runs."""
        artifact_directories = self.private_directory.glob("[!.]*/")
        for directory in (self.path, self.private_directory, *artifact_directories):
            remove_orphans(directory)

    def check_conflicts(self, names: Collection[str], input_paths: Collection[Path]) -> None:
        """Raise InputError if publishing `names` would replace an input or a file of the user's."""
        ancestor = next(path for path in (self.path, *self.path.parents) if path.exists())
        if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
            raise InputError(f"Cannot write {self.path}: {ancestor} is not a writable directory.")
        owned_names = {Path(file_name).parts[0] for file_name in self._read_listing()}
        if (self.private_directory / PRIVATE_MARKER_NAME).exists():
            owned_names.add(self.private_directory.name)
        for name in (*names, self.private_directory.name):
            target = self.path / name
            if name in names:
                check_output_path(target, input_paths)
            is_empty_directory = target.is_dir() and not any(target.iterdir())
            if target.exists() and not is_empty_directory and name not in owned_names:
                raise InputError(
                    f"{target} exists and was not written by an Evenhand run. "
                    "Move it, or choose another output directory."
                )

    def commit_run(
        self,
        run_id: str,
        provenance: Mapping[str, Any],
        versions: Mapping[str, str],
        result_paths: Mapping[str, Path],
    ) -> None:
        """Record the run, publish `result_paths` by name, and make `versions` current.

        A file lock serialises concurrent runs.
        """
        with FileLock(self.private_directory / ".lock"):
            record_path = self.private_directory / "runs" / f"{run_id}.json"
            _write_json(record_path, {**provenance, "artifacts": versions})
            if result_paths:
                self._publish_results(result_paths)
            _write_json(self._manifest_path, self.read_manifest() | dict(versions))

    def _publish_results(self, result_paths: Mapping[str, Path]) -> None:
        """Replace all the results, and their listing, in one transaction."""
        recover_directory(self.path)
        self.check_conflicts(result_paths, input_paths=[])
        old_names, new_names = self._read_listing(), set(result_paths)
        with replace_entries(self.path) as staging_directory:
            for name, source in result_paths.items():
                target, staged_path = self.path / name, staging_directory / name
                if source.is_file():
                    shutil.copyfile(source, staged_path)
                    continue
                if target.exists():
                    self._copy_user_files(target, staged_path, old_names)
                elif not any(source.iterdir()):
                    new_names.remove(name)
                    continue
                shutil.copytree(source, staged_path, dirs_exist_ok=True)
                new_names |= {f"{name}/{path.relative_to(source)}" for path in source.rglob("*")}
            listing = json.dumps(sorted(old_names | new_names), indent=2)
            (staging_directory / self._listing_path.name).write_text(listing)

    def _copy_user_files(self, source: Path, target: Path, published: Collection[str]) -> None:
        """Copy the files in the directory `source` that are not listed in `published`."""

        def select_published(parent: str, names: list[str]) -> list[str]:
            relative_parent = Path(parent).relative_to(self.path)
            return [name for name in names if (relative_parent / name).as_posix() in published]

        shutil.copytree(source, target, symlinks=True, ignore=select_published, dirs_exist_ok=True)

    def _read_listing(self) -> set[str]:
        return set(_read_json(self._listing_path) or [])


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes()) if path.is_file() else None
    except ValueError:
        raise InputError(f"{path} is not valid JSON. Delete it and run all pipelines.") from None


def _write_json(path: Path, content: Any) -> None:
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(content, indent=2))
