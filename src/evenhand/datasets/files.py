"""A directory of files whose content is already encoded, such as the PNG figures."""

from pathlib import Path
from typing import Any

from kedro.io import AbstractDataset

from evenhand.core.utils.paths import expand_local_path


class FilesDataset(AbstractDataset[dict[str, bytes], dict[str, bytes]]):
    """Bytes by file name."""

    def __init__(self, *, filepath: str) -> None:
        self._filepath = Path(expand_local_path(filepath))

    def load(self) -> dict[str, bytes]:
        return {path.name: path.read_bytes() for path in sorted(self._filepath.glob("[!.]*"))}

    def save(self, data: dict[str, bytes]) -> None:
        self._filepath.mkdir(parents=True, exist_ok=True)
        for name, content in data.items():
            (self._filepath / name).write_bytes(content)

    def _describe(self) -> dict[str, Any]:
        return {"filepath": self._filepath}
