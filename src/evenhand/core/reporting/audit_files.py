"""The output files of an audit or a comparison: report.html, metrics.json and tables.xlsx."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from evenhand.core.exceptions import InputError
from evenhand.core.io.atomic import StrPath, check_output_path, replace_entries
from evenhand.core.io.file_formats.workbook import write_sheets
from evenhand.core.io.transactions import recover_directory
from evenhand.core.utils.paths import expand_local_path

FILE_NAMES = ("report.html", "metrics.json", "tables.xlsx")


def write_results(
    metrics: Mapping[str, Any],
    report_html: str,
    tables: Mapping[str, pd.DataFrame],
    output_directory: StrPath,
    input_paths: Sequence[StrPath] = (),
) -> None:
    """Write the files atomically, replacing earlier ones of the same `metrics["kind"]`.

    Raise InputError if they would replace anything else, such as a run's results or an input.
    """
    directory, kind = Path(expand_local_path(output_directory)), metrics["kind"]
    recover_directory(directory)
    existing_paths = [directory / name for name in FILE_NAMES if (directory / name).exists()]
    if existing_paths and not (
        all(path.is_file() for path in existing_paths)
        and _read_kind(directory / "metrics.json") == kind
    ):
        raise InputError(
            f"{output_directory} already holds a report.html, metrics.json or tables.xlsx that no "
            f"{kind} wrote. Move it, or choose another directory."
        )
    for path in existing_paths:
        check_output_path(path, input_paths)
    with replace_entries(directory) as staging_directory:
        report_path, metrics_path, workbook_path = (staging_directory / n for n in FILE_NAMES)
        report_path.write_text(report_html, encoding="utf-8")
        text = json.dumps(metrics, indent=2, allow_nan=False)
        metrics_path.write_text(f"{text}\n", encoding="utf-8")
        write_sheets(tables, workbook_path)


def _read_kind(path: Path) -> str | None:
    try:
        return json.loads(path.read_bytes())["kind"]
    except (OSError, ValueError, LookupError, TypeError):
        return None
