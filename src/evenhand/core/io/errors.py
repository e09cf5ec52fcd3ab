"""Translate the errors of file libraries and of the operating system to InputError."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile

import pyarrow as pa
from python_calamine import CalamineError

from evenhand.core.exceptions import InputError
from evenhand.core.io.file_formats.registry import FILE_FORMATS
from evenhand.core.io.header import UnknownFormatError


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Raise InputError that names `path`. A library's own message may quote a value."""
    try:
        yield
    except UnknownFormatError as error:
        formats = ", ".join(f"{each.name} ({', '.join(each.extensions)})" for each in FILE_FORMATS)
        raise InputError(
            f"{path}: {error} Evenhand reads {formats}, and other text delimited by commas, "
            "semicolons, tabs, | or spaces (also as .gz, .bz2 or .zst)."
        ) from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except UnicodeError:
        raise InputError(
            f"{path}: Its text is not in UTF-8, or not in the encoding given. Save it as UTF-8, "
            "or set data.encoding=cp1252 (Western European), cp1250 (Central European), cp1251 "
            "(Cyrillic) or another code page."
        ) from None
    except PermissionError:
        raise InputError(f"{path}: Permission to read it is denied.") from None
    except (OSError, SyntaxError, BadZipFile, pa.ArrowException, CalamineError):
        cause = "It is damaged, truncated, locked, or not what its extension says."
        raise InputError(f"{path}: {cause} Save it again.") from None


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Raise InputError that names `path` for an unencodable value or a storage failure."""
    try:
        yield
    except UnicodeEncodeError:
        raise InputError(
            f"Cannot write {path}: the input's encoding lacks a character of a new value. "
            "Convert the input to UTF-8, or write a .parquet file."
        ) from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO):
            raise
        raise InputError(f"Cannot write {path}: {os.strerror(error.errno)}.") from None
