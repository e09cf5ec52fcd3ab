"""Read and write delimited text, plain or compressed. Every value is read as text."""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from evenhand.core.exceptions import InputError
from evenhand.core.io.conversion import to_arrow_array, to_text
from evenhand.core.io.file_formats.base import ReadRequest, ReadResult, WriteRequest
from evenhand.core.io.header import (
    MAX_HEADER_SEARCH_ROWS,
    UnknownFormatError,
    find_headers,
    name_columns,
)
from evenhand.core.io.non_data_rows import is_footer
from evenhand.core.utils.text import FORMULA_PREFIXES

_MAX_LINE_CHARACTERS = _BLOCK_CHARACTERS = 4_000_000
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_QUOTED = r'(?<![^\n,;\t| ])(?:"[^"]*+")++'
_PADDING = re.compile(rf"({_QUOTED})|^ +| +$|( ) +", re.MULTILINE)
_QUOTE_ERROR = "A quote on or before line {:,} is never closed, or the file is truncated."
_AMBIGUOUS_NUMBER = r"^[^0-9]{0,4}[1-9][0-9]{0,2}[.,][0-9]{3}[^0-9]{0,4}$"
_FORMULA = rf"^ *[{re.escape(''.join(FORMULA_PREFIXES))}]"
_SIGNED_NUMBER = r"^ *[+-]?[0-9., ]*(?:[eE][+-]?[0-9]+)?%?$"


def read_delimited(request: ReadRequest) -> ReadResult:
    file = _DelimitedFile(request.path, request.required_columns, request.options.encoding)
    return ReadResult(file.read_blocks(request.is_whole_table), None, file.delimiter, file.encoding)


def count_lines(path: Path) -> int:
    """Return the number of lines below the first."""
    count, block = 0, b""
    with _open_bytes(path) as stream:
        for block in iter(partial(stream.read, _BLOCK_CHARACTERS), b""):
            count += block.count(b"\n") or block.count(b"\r")
    return count - block.endswith((b"\n", b"\r"))


def _open_bytes(path: Path) -> pa.NativeFile:
    return pa.input_stream(path, compression=_COMPRESSIONS.get(path.suffix.lower()))


class _DelimitedFile:
    """`header` has an entry per field. If `is_aligned`, a run of spaces is one delimiter."""

    def __init__(self, path: Path, required_columns: Sequence[str], encoding: str | None) -> None:
        self.path = path
        with _open_bytes(self.path) as stream:
            # A byte order mark overrides `encoding`. Without either, the text must be UTF-8.
            unicode_encoding = json.detect_encoding(prefix := stream.read(1 << 16))
        self.encoding = encoding if encoding and unicode_encoding == "utf-8" else unicode_encoding
        _check_text(prefix.decode(self.encoding, "ignore"))
        with io.TextIOWrapper(_open_bytes(self.path), self.encoding) as file:
            records = re.finditer(rf"(?:{_QUOTED}|.)*+\n?", _read_lines(file, _MAX_LINE_CHARACTERS))
        lines = [record[0] for record in islice(records, MAX_HEADER_SEARCH_ROWS)]
        csv.field_size_limit(max(csv.field_size_limit(), 2 * _MAX_LINE_CHARACTERS))
        samples = {"sniffed": [_split_line(line, _sniff_delimiter(line)) for line in lines]}
        samples["spaces"] = [_split_line(line, " ") for line in lines]  # Last: titles have them.
        method, index = next(iter(find_headers(samples, required_columns).items()))
        self.delimiter = " " if method == "spaces" else _sniff_delimiter(lines[index])
        self.header_line_count = "".join(lines[: index + 1]).count("\n") or 1
        header, *body = (
            _split_line(line, self.delimiter) for line in lines[index:] if line.strip()
        )
        # R's write.table quotes or numbers its row names, and has no header field for them.
        if body and all(len(row) == len(header) + 1 and row[-1] for row in body):
            starts = (line.partition(self.delimiter)[0] for line in lines[index + 1 :] if line)
            if all(re.fullmatch(rf'"\d+"|{n}', start) for n, start in enumerate(starts, 1)):
                self.header = ["", *header]
                self.is_aligned, self.names = False, name_columns(self.header, body)
                return
        is_padded = "" in header[1:] or any(len(row) > len(header) for row in body)
        self.is_aligned = method == "spaces" and is_padded
        if self.is_aligned:
            header, body = [name for name in header if name], []
        # Some programs end the header, or every other row, with one more delimiter.
        width = next((len(row) for row in body if any(row)), len(header))
        if not any(header[width:]) and not any(any(row[len(header) :]) for row in body):
            header = (header + [""] * width)[:width]
        self.header, self.names = header, name_columns(header, body)

    def read_blocks(self, skip_annotations: bool) -> Iterator[pa.Table]:
        """Yield the records below the header. `skip_notes` allows a footer and ragged empty rows.

        Arrow's streaming reader calls back into Python from threads, and can hang if abandoned.
        """
        ignored_characters = " \t\xa0\x1a" + (f'{self.delimiter}"' if skip_annotations else "")
        with io.TextIOWrapper(_open_bytes(self.path), self.encoding) as file:
            line_number = 1 + len(list(islice(file, self.header_line_count)))
            while text := _read_lines(file, _BLOCK_CHARACTERS):
                max_length = len(text) + _MAX_LINE_CHARACTERS
                while (parsed := self._parse_block(text, line_number)) is None:
                    if not (extension := _read_to_quote(file, max_length - len(text))):
                        line_number += text.count("\n", 0, text.rfind('"'))
                        raise InputError(_QUOTE_ERROR.format(line_number))
                    text += extension
                if ragged_rows := [row for row in parsed[1] if row.text.strip(ignored_characters)]:
                    start = f"\n{text}\n".find(f"\n{ragged_rows[0].text}\n")
                    allows_footer = skip_annotations and not file.read(1)
                    if not (
                        allows_footer and is_footer(text, start, len(ragged_rows), self.delimiter)
                    ):
                        line_number += text.count("\n", 0, start)
                        raise InputError(
                            f"The table is ragged: line {line_number:,} has "
                            f"{ragged_rows[0].actual_columns:,} field(s), but the header has "
                            f"{len(self.header):,}. Put quotes around values that contain the "
                            f"delimiter {self.delimiter!r}, remove notes, and give any row names a "
                            "header. The file may be truncated."
                        )
                line_number += text.count("\n")
                block = _drop_repeated_headers(parsed[0], self.header)
                yield pa.table({name: block.column(index) for index, name in self.names.items()})

    def _parse_block(self, text: str, line_number: int) -> tuple[pa.Table, list] | None:
        """Return the rows of `text` and those of another width, or None if a quote is open."""
        fields, delimiter = [str(index) for index in range(len(self.header))], self.delimiter
        # This last row is too wide, so it reaches the handler intact unless a quote is open.
        sentinel = delimiter * len(fields) + "\0"
        invalid_rows: list[arrow_csv.InvalidRow] = []
        text = _PADDING.sub(r"\1\2", text) if self.is_aligned else text
        buffer, line_end = pa.BufferOutputStream(), "" if text.endswith("\n") else "\n"
        size = buffer.write(f"{text}{line_end}{sentinel}".encode())
        block = arrow_csv.read_csv(
            buffer.getvalue(),
            arrow_csv.ReadOptions(use_threads=False, block_size=size + 1, column_names=fields),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=len(fields) > 1,  # With one column, that is a missing value.
                invalid_row_handler=lambda row: invalid_rows.append(row) or "skip",  # type: ignore[func-returns-value]
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(fields, pa.large_string())),
        )
        if not invalid_rows or invalid_rows.pop().text != sentinel:
            return None
        # A stray quote merges the lines up to the next quoted field, in whose middle it closes.
        if '"' in text and len(block) + len(invalid_rows) < text.count("\n") + len(line_end):
            for match in re.finditer(rf"(?<![^\n{delimiter}]){_QUOTED} *([^\n{delimiter}]?)", text):
                if match[1] and "\n" in match[0]:
                    line_number += text.count("\n", 0, match.start())
                    raise InputError(_QUOTE_ERROR.format(line_number))
        return block, invalid_rows


def _sniff_delimiter(line: str) -> str:
    sample = re.sub(rf"{_QUOTED}|, ", "", line)  # As in the column name `Income, EUR`.
    sniffer = csv.Sniffer()
    sniffer.preferred = []  # The most frequent candidate wins.
    return sniffer.sniff(sample, ",;\t|").delimiter if re.search(r"[;\t|]", sample) else ","


def _split_line(line: str, delimiter: str) -> list[str]:
    return next(csv.reader(io.StringIO(line), delimiter=delimiter), [])


def _read_lines(file: io.TextIOBase, character_count: int) -> str:
    """Read `character_count` characters and the rest of the line that they end in."""
    text = file.read(character_count) + file.readline(_MAX_LINE_CHARACTERS + 1)
    if len(text) - text.rfind("\n", 0, -1) - 1 > _MAX_LINE_CHARACTERS:
        raise InputError(f"It has a line of more than {_MAX_LINE_CHARACTERS:,} characters.")
    return _check_text(text)


def _read_to_quote(file: io.TextIOBase, max_length: int) -> str:
    """Read up to a line that may close a quoted field, or return "" if none is in `max_length`."""
    lines = io.StringIO()
    while lines.tell() < max_length and lines.write(line := _read_lines(file, 0)):
        if line.count('"') % 2:
            return lines.getvalue()
    return ""


def _check_text(text: str) -> str:
    if "\0" in text:
        raise UnknownFormatError("It is not text, or is damaged. Check its extension.")
    return text


def _drop_repeated_headers(block: pa.Table, header: list[str]) -> pa.Table:
    """Drop the copies of `header` that concatenated files have, with or without a BOM."""
    is_header = pa.scalar(True)
    for name, column in zip(header, block.columns, strict=True):
        is_header = pc.and_(is_header, pc.equal(pc.utf8_ltrim(column, "\ufeff"), name))
        if not pc.any(is_header).as_py():
            return block
    return block.filter(pc.invert(is_header))


def write_delimited(request: WriteRequest, delimiter: str | None = None) -> None:
    """Write text with `delimiter`, which defaults to that of the kept format, else to a comma."""
    frames, input_format = request.frames, request.column_format
    delimiter = delimiter or (input_format and input_format.delimiter) or ","
    if input_format and delimiter != input_format.delimiter and input_format.decimal is None:
        frames = map(_check_unambiguous, frames)
    encoder = codecs.getincrementalencoder(request.encoding)()
    compression = "gzip" if request.extension.endswith(".gz") else None
    with pa.output_stream(request.path, compression=compression) as stream:
        for frame in chain([pd.DataFrame([request.column_names])], frames):
            sink = stream if request.encoding == "utf-8" else pa.BufferOutputStream()
            _write_rows(frame, request.column_names, sink, delimiter)
            if sink is not stream:
                stream.write(encoder.encode(sink.getvalue().to_pybytes().decode()))


def _write_rows(frame: pd.DataFrame, names: list[str], sink: pa.NativeFile, delimiter: str) -> None:
    # A semicolon is a delimiter to many spreadsheets. In a semicolon file, commas are decimals.
    special_pattern = f'[";\t\r\n{delimiter}{"" if delimiter == ";" else ","}]'
    arrays = [_to_csv_array(column) for _, column in frame.items()]
    # An unquoted empty field would be an empty line, or part of a run of spaces.
    if len(names) == 1 or delimiter == " ":
        arrays = [array.cast(pa.large_string()).fill_null("") for array in arrays]
        special_pattern += "|^$"
    # Arrow quotes all text or none.
    needs_quotes = any(
        pc.any(pc.match_substring_regex(array, special_pattern)).as_py()
        for array in arrays
        if array.type == pa.large_string()
    )
    options = arrow_csv.WriteOptions(
        include_header=False,
        delimiter=delimiter,
        quoting_style="needed" if needs_quotes else "none",
    )
    arrow_csv.write_csv(pa.table(arrays, names=names), sink, options)


def _check_unambiguous(frame: pd.DataFrame) -> pd.DataFrame:
    """Raise InputError if `frame` has text such as `1.234`, whose value the delimiter decides."""
    for name, column in frame.items():
        if column.dtype.kind != "O":
            continue
        texts = [value for value in column.tolist() if isinstance(value, str)]
        if pd.Series(texts, dtype="str").str.contains(_AMBIGUOUS_NUMBER).any():
            raise InputError(
                f"Column {name!r} has numbers of the form 1.234 or 1,234, which another delimiter "
                "would make ambiguous. Write the input's format, or set data.decimal."
            )
    return frame


def _to_csv_array(column: pd.Series) -> pa.ChunkedArray:
    """Return `column` as integers, floats or escaped text."""
    array = to_arrow_array(column)
    predicates = (pa.types.is_integer, pa.types.is_floating, pa.types.is_large_string)
    if not any(has_type(array.type) for has_type in predicates):
        array = to_arrow_array(column.astype(object).map(to_text, na_action="ignore"))
    return _escape_formulas(array) if array.type == pa.large_string() else array


def _escape_formulas(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Prefix an apostrophe to text that a spreadsheet would evaluate, except numbers such as -5."""
    is_formula = pc.match_substring_regex(texts, _FORMULA)
    if not pc.any(is_formula).as_py():
        return texts
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(texts, _SIGNED_NUMBER))
    return pc.if_else(is_formula, pc.utf8_replace_slice(texts, 0, 0, "'"), texts)
