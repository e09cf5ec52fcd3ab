"""A directory with one saved model per alternative to an existing model."""

from pathlib import Path
from typing import Any

from kedro.io import AbstractDataset

from evenhand.core.persistence.directory import load_model, save_model
from evenhand.core.persistence.saved_model import SavedModel
from evenhand.core.utils.paths import expand_local_path


class AlternativesDataset(AbstractDataset[dict[str, SavedModel], dict[str, SavedModel]]):
    """Models by subdirectory name. Kedro's PartitionedDataset needs a file per partition."""

    def __init__(self, *, filepath: str) -> None:
        self._filepath = Path(expand_local_path(filepath))

    def load(self) -> dict[str, SavedModel]:
        return {path.name: load_model(path) for path in sorted(self._filepath.glob("[!.]*/"))}

    def save(self, data: dict[str, SavedModel]) -> None:
        self._filepath.mkdir(parents=True, exist_ok=True)
        for name, model in data.items():
            save_model(model, self._filepath / name)

    def _describe(self) -> dict[str, Any]:
        return {"filepath": self._filepath}
