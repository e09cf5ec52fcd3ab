"""A fitted object or a set of rows as one safetensors file, never as pickle."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from kedro.io import AbstractDataset
from kedro.utils import load_obj
from safetensors import safe_open
from safetensors.numpy import save_file

from evenhand.core.utils.bundle import Bundle, Storable
from evenhand.core.utils.mapped_file import map_file
from evenhand.core.utils.paths import expand_local_path


class BundleDataset(AbstractDataset[Storable, Storable]):
    """A `Storable` whose class has the import path `holds`.

    The bundle's JSON is stored in the file header, which kedro-datasets' safetensors dataset
    neither writes nor reads. The loaded arrays are views of the memory-mapped file.
    """

    def __init__(self, *, filepath: str, holds: str) -> None:
        self._filepath = Path(expand_local_path(filepath))
        self._class_path = holds

    def load(self) -> Storable:
        file_bytes = map_file(self._filepath)
        data_start = 8 + int.from_bytes(file_bytes[:8].tobytes(), "little")
        with safe_open(self._filepath, framework="numpy", backend="pread") as file:
            meta, arrays, offset = json.loads(file.metadata()["meta"]), {}, data_start
            for name in file.offset_keys():
                tensor = file.get_slice(name)
                shape, dtype = tensor.get_shape(), _parse_dtype(tensor.get_dtype())
                arrays[name] = np.ndarray(shape, dtype, file_bytes, offset)
                offset += arrays[name].nbytes
        return load_obj(self._class_path).from_bundle(Bundle(meta, arrays))

    def save(self, data: Storable) -> None:
        bundle = data.to_bundle()
        arrays = {name: np.asarray(array, order="C") for name, array in bundle.arrays.items()}
        save_file(arrays, self._filepath, {"meta": json.dumps(bundle.meta, allow_nan=False)})

    def _describe(self) -> dict[str, Any]:
        return {"filepath": self._filepath, "holds": self._class_path}


def _parse_dtype(name: str) -> np.dtype:
    """Return the dtype that safetensors calls `name`, such as F32, I8 or BOOL."""
    return np.dtype(bool if name == "BOOL" else f"<{name[0].lower()}{int(name[1:]) // 8}")
