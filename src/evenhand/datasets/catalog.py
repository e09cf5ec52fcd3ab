"""The project's catalog class."""

from typing import ClassVar

from kedro.io import DataCatalog


class ZeroCopyCatalog(DataCatalog):
    """A catalog whose memory datasets are passed by reference. No node mutates its inputs."""

    default_runtime_patterns: ClassVar = {
        "{default}": {"type": "kedro.io.MemoryDataset", "copy_mode": "assign"}
    }
