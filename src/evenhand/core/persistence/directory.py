"""A saved model on disk: a directory with one JSON file and one safetensors file, never pickle."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from evenhand import __version__
from evenhand.core.exceptions import InputError
from evenhand.core.io.atomic import StrPath, write_directory_atomically
from evenhand.core.io.transactions import recover_directory
from evenhand.core.persistence.migrations import migrate_estimator_metadata
from evenhand.core.persistence.saved_model import SavedModel
from evenhand.core.utils.bundle import Bundle
from evenhand.core.utils.paths import expand_local_path

# Increment this with any change that an older release would misread; keep reading older formats.
FORMAT_VERSION = 4
METADATA_FILENAME, WEIGHTS_FILENAME = "evenhand.json", "weights.safetensors"


def save_model(saved: SavedModel, path: StrPath) -> None:
    """Write `saved` to `path` atomically, replacing only an empty directory or another model."""
    directory = Path(expand_local_path(path))
    filenames = {entry.name for entry in directory.iterdir()} if directory.is_dir() else set()
    if filenames not in (set(), {METADATA_FILENAME}, {METADATA_FILENAME, WEIGHTS_FILENAME}):
        raise InputError(
            f"Cannot save the model as {path}: that directory holds other files, which would be "
            "lost. Choose a new directory."
        )
    bundle = saved.to_bundle()
    arrays = {name: np.asarray(array, order="C") for name, array in bundle.arrays.items()}
    weights = safetensors.numpy.save(arrays)
    metadata = {
        "format_version": FORMAT_VERSION,
        "written_by": f"evenhand {__version__}",
        "sha256": _compute_checksum(bundle.meta, weights),
        "model": bundle.meta,
    }
    with write_directory_atomically(directory) as temporary_path:
        (temporary_path / METADATA_FILENAME).write_text(
            json.dumps(metadata, indent=1, allow_nan=False) + "\n"
        )
        (temporary_path / WEIGHTS_FILENAME).write_bytes(weights)


def find_model_directory(path: StrPath) -> Path:
    """Return the model directory, given that directory or the output directory of a run."""
    directory = Path(expand_local_path(path))
    recover_directory(directory.resolve().parent)
    recover_directory(directory)
    for candidate in (directory, directory / "model"):
        if (candidate / METADATA_FILENAME).exists():
            return candidate
    raise InputError(
        f"There is no model in {path}: {METADATA_FILENAME} is missing. Give the output directory "
        "of a finished `evenhand run`, its model/ subdirectory, or a directory written by `save`."
    )


def load_model(path: StrPath) -> SavedModel:
    """Return the model in `path`; raise InputError if it is missing, damaged or too new."""
    directory = find_model_directory(path)
    try:
        metadata = json.loads((directory / METADATA_FILENAME).read_bytes())
        version = metadata["format_version"]
        if version <= FORMAT_VERSION:
            weights = (directory / WEIGHTS_FILENAME).read_bytes()
            if _compute_checksum(metadata["model"], weights) != metadata["sha256"]:
                raise ValueError("its files do not match their checksum")
            estimator = migrate_estimator_metadata(metadata["model"]["estimator"], version)
            meta = metadata["model"] | {"estimator": estimator}
            bundle = Bundle(meta, safetensors.numpy.load(weights))
            return SavedModel.from_bundle(bundle)
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(
            f"The model in {directory} is damaged: {cause}. Copy it again, or train it again."
        ) from error
    raise InputError(
        f"The model in {directory} was saved by a newer Evenhand: it has format version {version}, "
        f"and this one reads up to {FORMAT_VERSION}. Upgrade evenhand."
    )


def _compute_checksum(meta: dict[str, Any], weights: bytes) -> str:
    """Hash the parsed JSON, not its bytes, so that converted line endings keep the checksum."""
    return hashlib.sha256(json.dumps(meta, sort_keys=True).encode() + weights).hexdigest()
