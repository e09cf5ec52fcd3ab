"""The default input of a run: a user's file, or one of the papers' studies."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from kedro.io import AbstractDataset, DatasetError

from evenhand.core.exceptions import InputError
from evenhand.core.parameters.data import DataParameters
from evenhand.core.parameters.source import SourceParameters
from evenhand.core.studies.sources import SOURCES, locate_source
from evenhand.core.utils.digests import hash_lines, hash_path
from evenhand.core.utils.paths import expand_local_path

if TYPE_CHECKING:
    import pandas as pd

    from evenhand.core.io.chunks import ChunkedTable


class SourceDataset(AbstractDataset):
    """A table read by Evenhand's own readers, which detect its header, encoding and formats.

    With `test=True` it is the test table, which loads as None if the source has none. A
    training table over the size limits or `sample_rows` loads as a `ChunkedTable`, to be sampled.
    """

    def __init__(
        self,
        *,
        filepath: str | None,
        source: SourceParameters,
        data: DataParameters,
        seed: int,
        test: bool = False,
        sample_rows: int | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> None:
        self._filepath = filepath and expand_local_path(filepath)
        self._source, self._data, self._seed, self._is_test = source, data, seed, test
        self._sample_rows, self.metadata = sample_rows, metadata

    def list_files(self) -> list[Path]:
        """Return the paths that `load` reads, downloading a study's file if necessary."""
        if self._filepath:
            if not Path(self._filepath).exists():
                raise InputError(f"There is no file {self._filepath}. Check the path.")
            return [Path(self._filepath)]
        sources = SOURCES.get(self._source.study or "", [])
        return [locate_source(source) for source in (sources[1:] if self._is_test else sources[:1])]

    def compute_digests(self) -> dict[str, str]:
        """Return the SHA-256 of each file by name, or of the synthetic study's parameters."""
        if self._source.study == "synthetic":
            settings = [self._source.synthetic.model_dump_json(), str(self._seed)]
            return {"synthetic": hash_lines(sorted(settings))}
        suffix = " (test)" if self._is_test else ""
        try:
            return {path.name + suffix: hash_path(path) for path in self.list_files()}
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None

    def load(self) -> "pd.DataFrame | ChunkedTable | None":
        if study := self._source.study:
            if study in SOURCES and not self.list_files():
                return None
            from evenhand.core.studies.loading import load_study

            return load_study(study, self._seed, **dict(self._source.synthetic))[self._is_test]
        if self._filepath:
            from evenhand.core.io.chunks import ChunkedTable
            from evenhand.core.io.readers import read_table

            table = ChunkedTable.open(Path(self._filepath), self._data.required_columns, self._data)
            is_sampled = table.row_count > (self._sample_rows or table.row_count)
            if not self._is_test and (is_sampled or table.is_over_limit()):
                return table
            return read_table(self._filepath, self._data.required_columns, self._data)
        if self._is_test:
            return None
        raise InputError("Set source.table or source.study, or define `table` in the catalog.")

    def save(self, data: Any) -> None:
        raise DatasetError("SourceDataset is read-only.")

    def _describe(self) -> dict[str, Any]:
        return {"filepath": self._filepath, "study": self._source.study}
