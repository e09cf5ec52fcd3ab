"""Validate the paths that a user names, and describe the errors of their use."""

import errno
import os
import re

from evenhand.core.exceptions import InputError

# A scheme has two or more characters, unlike a drive letter. `pathlib` reduces `://` to `:/`.
_URL_PREFIX = re.compile(r"[a-z][\w+.:-]+:(/|$)", re.IGNORECASE)
_NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def expand_local_path(path: str | os.PathLike[str]) -> str:
    """Return `path` with a leading `~` expanded. Raise InputError if it is a URL."""
    text = os.fspath(path)
    if _URL_PREFIX.match(text):
        raise InputError(
            f"{text} is a URL, and Evenhand reads and writes only local paths. "
            "Name a local path, and copy the files to or from that URL separately."
        )
    # Unlike `Path.expanduser`, this accepts a file name such as `~old.csv`.
    return os.path.expanduser(text)  # noqa: PTH111


def format_os_error(error: OSError) -> str:
    """Return a one-line message for a failed system call."""
    if error.errno in _NO_SPACE_ERRNOS:
        return (
            f"Cannot write the output: {os.strerror(error.errno)}. "
            "Free some disk space, or write to another disk."
        )
    action = f"use {error.filename}" if error.filename else "finish"
    return f"Cannot {action}: {error.strerror or error}."
