"""Results of completed experiments, committed beside the page so that no cache is needed."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field

from evenhand.core.io.atomic import write_file_atomically
from evenhand.reproduction.jobs import Job, Records, compute_short_digest


class ExperimentResult(BaseModel, validate_by_name=True, serialize_by_alias=True):
    """The records of an experiment's jobs, with digests of their configuration and source code."""

    config_digest: str = Field(validation_alias="asked", serialization_alias="asked")
    source_digest: str = Field(validation_alias="code", serialization_alias="code")
    device: str
    seconds: float
    records: Records

    @classmethod
    def from_cache(cls, jobs: Sequence[Job], cache_directory: Path) -> Self:
        """Combine the cached results of `jobs`, all of which must have completed."""
        results = [json.loads(job.get_cache_path(cache_directory).read_bytes()) for job in jobs]
        return cls(
            config_digest=compute_config_digest(jobs),
            source_digest=combine_source_digests(jobs),
            device=", ".join(sorted({result["device"] for result in results})),
            seconds=round(sum(result["seconds"] for result in results), 1),
            records=[record for result in results for record in result["records"]],
        )

    @classmethod
    def from_archive(cls, jobs: Sequence[Job], archive_directory: Path) -> Self | None:
        """Return the archived result with the configuration of `jobs`, or None.

        The result may come from any device and any version of the source code.
        """
        path = _get_archive_path(jobs, archive_directory)
        if not path.is_file():
            return None
        result = cls.model_validate_json(path.read_bytes())
        return result if result.config_digest == compute_config_digest(jobs) else None

    def save(self, jobs: Sequence[Job], archive_directory: Path) -> None:
        with write_file_atomically(_get_archive_path(jobs, archive_directory)) as temporary_path:
            temporary_path.write_text(self.model_dump_json() + "\n", encoding="utf-8")


def compute_config_digest(jobs: Sequence[Job]) -> str:
    """Hash each job's task and dataset specification, without loading any dataset.

    The archive stores this digest, so the hashed JSON is a storage format: a renamed field must
    keep its key through an alias, and a new or reordered field orphans the archived results.
    """
    return compute_short_digest(
        job.task.model_dump_json(by_alias=True, exclude={"device"}) + job.dataset_spec.to_json()
        for job in jobs
    )


def combine_source_digests(jobs: Sequence[Job]) -> str:
    return compute_short_digest(job.procedure.source_digest for job in jobs)


def _get_archive_path(jobs: Sequence[Job], archive_directory: Path) -> Path:
    return archive_directory / f"{jobs[0].experiment}.json"
