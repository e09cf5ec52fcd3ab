"""The model directory that `evenhand predict` and `evenhand.load` read."""

from pathlib import Path
from typing import Any

from kedro.io import AbstractDataset

from evenhand.core.persistence.directory import load_model, save_model
from evenhand.core.persistence.saved_model import SavedModel
from evenhand.core.utils.paths import expand_local_path


class ModelDataset(AbstractDataset[SavedModel, SavedModel]):
    def __init__(self, *, filepath: str) -> None:
        self._filepath = Path(expand_local_path(filepath))

    def load(self) -> SavedModel:
        return load_model(self._filepath)

    def save(self, data: SavedModel) -> None:
        save_model(data, self._filepath)

    def _describe(self) -> dict[str, Any]:
        return {"filepath": self._filepath}
