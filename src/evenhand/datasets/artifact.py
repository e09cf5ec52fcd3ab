"""A versioned dataset that is saved atomically, together with its lineage record."""

from pathlib import Path, PurePosixPath
from typing import Any

from kedro.io import AbstractDataset, AbstractVersionedDataset, DatasetError, Version
from pydantic import BaseModel, ConfigDict, Field

from evenhand.core.exceptions import InputError
from evenhand.core.io.atomic import write_directory_atomically
from evenhand.core.utils.digests import hash_path
from evenhand.core.utils.paths import expand_local_path

LINEAGE_FILE_NAME = "lineage.json"
PRIVATE_MARKER_NAME = "PRIVATE.txt"
PRIVATE_NOTICE = """\
This directory holds rows about people. Do not commit it or share it.
The report, the metrics, the figures and the model beside it hold no rows, and work without it.
Evenhand never deletes a version from here.
"""


class NodeFingerprint(BaseModel):
    """Everything that determines a node's outputs. The field names are keys of lineage.json."""

    code: str  # the digest of the source code
    parameters: dict[str, Any]
    files: dict[str, str]  # the digest of each input table
    inputs: dict[str, str | None]  # the version of each input artifact


class LineageRecord(BaseModel):
    """The content of lineage.json. `versions` covers all artifacts of the run that saved it."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    fingerprint: NodeFingerprint = Field(validation_alias="recipe", serialization_alias="recipe")
    versions: dict[str, str]
    provenance: dict[str, Any]
    sha256: str = ""


class ArtifactDataset(AbstractVersionedDataset):
    """A file-based `dataset` stored as `<filepath>/<run id>/<name>`, beside its lineage.json.

    `publish` is the name under which a finished run copies it to the output directory.
    An `optional` artifact loads as None if the run that --load-versions names did not save it.
    There is no `preview`, so kedro-viz cannot show personal data.
    """

    def __init__(
        self,
        *,
        filepath: str,
        dataset: str | dict[str, Any],
        version: Version,
        publish: str | None = None,
        optional: bool = False,
        metadata: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(PurePosixPath(expand_local_path(filepath)), version)
        if publish and Path(publish).name != publish:
            raise InputError(f"publish={publish!r} must be a name in the output directory.")
        self._config = {"type": dataset} if isinstance(dataset, str) else dataset
        self.publish = publish
        self.is_optional, self.is_skipped = optional, False
        self.metadata = metadata
        self.pending_record: LineageRecord | None = None

    @property
    def private_directory(self) -> Path:
        return Path(self._filepath.parent)

    def pin_version(self, version: str) -> None:
        """Load `version` instead of Kedro's default, the newest version of any run."""
        self._version = Version(version, self.resolve_save_version())

    def get_path(self, version: str | None = None) -> Path:
        return Path(self._get_versioned_path(version) if version else self._get_load_path())

    def list_complete_versions(self) -> list[str]:
        """Return the completely saved versions, newest first."""
        return sorted((path.name for path in Path(self._filepath).glob("[!.]*")), reverse=True)

    def read_record(self, version: str | None) -> LineageRecord | None:
        """Return the record of `version`, or None if that version is missing or was modified."""
        if version is None:
            return None
        try:
            record = LineageRecord.model_validate_json(
                self.get_path(version).with_name(LINEAGE_FILE_NAME).read_bytes()
            )
            return record if record.sha256 == hash_path(self.get_path(version)) else None
        except (OSError, ValueError):
            return None

    def load(self) -> Any:
        return None if self.is_skipped else self._create_inner_dataset(self.get_path()).load()

    def save(self, data: Any) -> None:
        if self.pending_record is None:
            raise DatasetError(
                f"Only a run can save {self._filepath.name}: it needs a lineage record."
            )
        path = Path(self._get_save_path())
        self._write_private_markers()
        with write_directory_atomically(path.parent) as temporary_directory:
            self._create_inner_dataset(temporary_directory / path.name).save(data)
            record = self.pending_record.model_copy(
                update={"sha256": hash_path(temporary_directory / path.name)}
            )
            (temporary_directory / LINEAGE_FILE_NAME).write_text(
                record.model_dump_json(indent=2), encoding="utf-8"
            )

    def _write_private_markers(self) -> None:
        self.private_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, text in ((PRIVATE_MARKER_NAME, PRIVATE_NOTICE), (".gitignore", "*\n")):
            path = self.private_directory / name
            # Rewriting the file on a full disk would leave it empty.
            if not path.exists() or path.read_text() != text:
                path.write_text(text)

    def _create_inner_dataset(self, path: Path) -> AbstractDataset:
        return AbstractDataset.from_config(path.name, self._config | {"filepath": path.as_posix()})

    def _exists(self) -> bool:
        return self.get_path().exists()

    def _describe(self) -> dict[str, Any]:
        return {"filepath": self._filepath, "dataset": self._config["type"]}
