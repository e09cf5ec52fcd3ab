"""Write files and directories atomically."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from shutil import copymode

from evenhand.core.exceptions import InputError
from evenhand.core.io.transactions import STAGED, commit_entries, create_temporary_directory
from evenhand.core.utils.paths import expand_local_path

StrPath = str | PathLike[str]


@contextmanager
def write_file_atomically(path: StrPath, inputs: Iterable[StrPath] = ()) -> Iterator[Path]:
    """Yield a temporary path of the same name, which replaces `path` if the block succeeds."""
    target = _resolve_path(path)
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is not a regular file. Name a file.")
    check_output_path(path, inputs)
    with _create_staging_directory(target.parent) as staging_directory:
        temporary_path = staging_directory / target.name
        yield temporary_path
        _copy_file_mode(target, temporary_path)
        temporary_path.replace(target)


@contextmanager
def write_directory_atomically(path: StrPath) -> Iterator[Path]:
    """Yield an empty directory, which replaces `path` and all in it if the block succeeds."""
    target = _resolve_path(path)
    if target.exists() and not target.is_dir():
        raise InputError(f"Cannot write the directory {path}: a file has that name.")
    with replace_entries(target.parent) as staging_directory:
        (staging_directory / target.name).mkdir()
        yield staging_directory / target.name


@contextmanager
def replace_entries(directory: StrPath) -> Iterator[Path]:
    """Yield an empty directory, whose entries move to `directory` together if the block succeeds.

    They replace the entries of the same names. Other entries of `directory` are not changed.
    """
    target = _resolve_path(directory)
    with _create_staging_directory(target) as staging_directory:
        yield staging_directory
        for entry in staging_directory.iterdir():
            _copy_file_mode(target / entry.name, entry)
        commit_entries(staging_directory.parent)


def check_output_path(output_path: StrPath, input_paths: Iterable[StrPath]) -> None:
    """Raise InputError if `output_path` is, links to or contains one of `input_paths`."""
    target = _resolve_path(output_path)
    for input_path in input_paths:
        source = _resolve_path(input_path)
        is_same_file = target.exists() and source.exists() and target.samefile(source)
        if is_same_file or source.is_relative_to(target):
            raise InputError(
                f"Writing {output_path} would overwrite the input {input_path}. "
                "Choose another output path."
            )


def _resolve_path(path: StrPath) -> Path:
    return Path(expand_local_path(path)).resolve()


def _copy_file_mode(old_path: Path, new_path: Path) -> None:
    """Keep a private file private when it is replaced."""
    if old_path.is_file():
        copymode(old_path, new_path)


@contextmanager
def _create_staging_directory(parent: Path) -> Iterator[Path]:
    """Stage inside `parent`, because a rename is atomic only within one file system."""
    with ExitStack() as stack:
        try:
            parent.mkdir(parents=True, exist_ok=True)
            temporary_directory = stack.enter_context(create_temporary_directory(parent))
        except OSError as error:
            raise InputError(f"Cannot write in {parent}: {error.strerror}.") from None
        yield temporary_directory / STAGED
