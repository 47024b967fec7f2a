"""Read evidence from CSV as spreadsheets export it."""

import zlib
from collections.abc import Iterator, Sequence
from gzip import BadGzipFile
from itertools import chain, islice
from pathlib import Path
from statistics import median_low
from typing import Any, TextIO

from finebayes.batch.columns import Block, Column, encode_column
from finebayes.batch.csv_records import DELIMITER_HINT, Record, find_header, parse_records
from finebayes.batch.decimals import detect_decimal_mark, normalize_numbers
from finebayes.batch.headers import HeaderMatcher
from finebayes.batch.readers import TableReader, translate_read_errors
from finebayes.errors import EvidenceError
from finebayes.frontend.model import Model

_HEADER_SEARCH_LINES = 20
_PREVIEW_ROWS = 1000
_MAX_LINE_LENGTH = 10_000_000
_MISSING_MARKERS = frozenset(["na", "n/a", "#n/a", "nan", "null", "<na>", "\\n"])
_TOTAL_LABELS = frozenset(["total", "totals", "grand total", "sum"])
_NOT_UTF8 = "The file is not UTF-8 text. Save it as 'CSV UTF-8', or as Parquet with the extension .parquet."


class CsvReader(TableReader):
    """A CSV file. If `decimal_mark` is None, it is detected from the cells."""

    def __init__(
        self, path: Path, file: TextIO, model: Model, keep: Sequence[str], decimal_mark: str | None
    ) -> None:
        super().__init__(path, model)
        self.decimal_mark = decimal_mark
        self._has_multiline_warning = False
        records = self._read_header(self._read_lines(file))
        preview = list(islice(records, _PREVIEW_ROWS))
        rows = [cells for _, cells, error in preview if any(cells) and not error]
        # Some programs end each row with a delimiter. An extra cell in only a few rows is an error.
        self.max_cell_count = max(len(self.headers), median_low(map(len, rows)) if rows else 0)
        unnamed_indices = [
            index
            for index, header in enumerate(self.headers)
            if not header and any(index < len(cells) and cells[index].strip() for cells in rows)
        ]
        self._bind_columns(keep, unnamed_indices)
        while self.headers and not self.headers[-1]:
            self.headers.pop()
        self.records = self._skip_blank_records(chain(preview, records))

    def _read_lines(self, file: TextIO) -> Iterator[str]:
        """Yield the lines of `file`. If the rest cannot be read, set `self.error` and stop."""
        line_count, last_line = 0, "\n"
        try:
            while line := file.readline(_MAX_LINE_LENGTH):
                line_count, last_line = line_count + 1, line
                if len(line) == _MAX_LINE_LENGTH:
                    raise EvidenceError(f"Line {line_count:,} exceeds {_MAX_LINE_LENGTH:,} characters.")
                yield line
        except UnicodeDecodeError as error:
            truncated = f"The file is truncated inside a character on line {line_count + 1:,}. Copy it again."
            self.error = EvidenceError(truncated if error.reason == "unexpected end of data" else _NOT_UTF8)
        except (EOFError, BadGzipFile, zlib.error) as error:
            self.error = EvidenceError(
                f"The gzip data is truncated or corrupt after line {line_count:,}: {error}. "
                "Copy or compress the file again."
            )
        else:
            if not last_line.endswith(("\n", "\r")):
                self.warnings.append(
                    f"The file may be truncated: line {line_count:,} ends in {last_line[-30:]!r} "
                    "without a line break. Check that this row is complete."
                )

    def _read_header(self, lines: Iterator[str]) -> Iterator[Record]:
        """Set `delimiter` and `headers`, and return the records after the header."""
        first_lines = list(islice(lines, _HEADER_SEARCH_LINES))
        if self.error and not first_lines:
            raise self.error
        if first_lines and "\0" in first_lines[0]:
            raise EvidenceError(_NOT_UTF8)
        index, self.delimiter = find_header(first_lines, HeaderMatcher(self.model))
        if any(line.strip() and not DELIMITER_HINT.fullmatch(line) for line in first_lines[:index]):
            self.warnings.append(f"Line {index + 1} was read as the header. The lines above it were skipped.")
        remaining_lines = chain(first_lines[index:], lines)
        records = parse_records(remaining_lines, self.delimiter, index + 1, self._accept_multiline_record)
        _, cells, error = next(records)
        if error:
            raise EvidenceError(error)
        self.headers = [cell.strip() for cell in cells]
        self.required_cell_count = max((i + 1 for i, header in enumerate(self.headers) if header), default=0)
        matcher = HeaderMatcher(self.model)
        self.evidence_indices = [i for i, header in enumerate(self.headers) if matcher.find_node(header)]
        return records

    def _accept_multiline_record(self, line_number: int, cells: list[str]) -> bool:
        """Distinguish a cell with line breaks from several rows that stray quotation marks have merged."""
        if not self.headers:
            return True
        if not self.required_cell_count <= len(cells) <= len(self.headers) + 1:
            return False
        if any("\n" in cells[i].strip() or "\r" in cells[i].strip() for i in self.evidence_indices):
            return False
        lines = self.delimiter.join(cells).splitlines()
        has_full_rows = all(line.count(self.delimiter) + 1 >= self.required_cell_count for line in lines)
        if has_full_rows and not self._has_multiline_warning:
            self._has_multiline_warning = True
            self.warnings.append(
                f"A quoted cell joins lines {line_number:,} to {line_number + len(lines) - 1:,} into one "
                "row. If they are separate rows, remove the stray quotation marks."
            )
        return True

    def _skip_blank_records(self, records: Iterator[Record]) -> Iterator[Record]:
        """Drop blank lines, except that in a single column those between rows are empty cells.

        A line of delimiters is a row without evidence, unless real rows also have an id or similar column.
        """
        has_other_columns = len(self.headers) > len(self.node_indices)
        blank_records: list[Record] = []
        empty_row_count = 0
        last_cells: list[str] = []
        for record in records:
            line_number, cells, _ = record
            if any(cells):
                if blank_records:
                    empty_row_count += len(blank_records)
                    yield from blank_records
                    blank_records.clear()
                last_cells = cells
                yield record
            elif has_other_columns:
                continue
            elif len(cells) > 1 or (cells and len(self.headers) == 1):
                empty_row_count += len(blank_records) + 1
                yield from (*blank_records, record)
                blank_records.clear()
            elif len(self.headers) == 1:
                blank_records.append((line_number, [""], ""))
        if has_other_columns and last_cells and last_cells[0].strip(" :").casefold() in _TOTAL_LABELS:
            self.warnings.append(
                f"The last row is labelled {last_cells[0]!r} and was read as evidence. "
                "Remove it if it holds column totals."
            )
        if empty_row_count:
            self.warnings.append(
                f"Rows with every cell empty were answered without evidence: {empty_row_count:,} of them."
            )

    def read_blocks(self, block_size: int, skip_rows: int) -> Iterator[tuple[Block, dict[str, Any]]]:
        with translate_read_errors(self.path):
            while records := list(islice(self.records, block_size)):
                if skip_rows and self.decimal_mark is None:
                    self._build_block(records)  # detect the same decimal mark as the interrupted run did
                if skip_rows < len(records):
                    yield self._build_block(records[skip_rows:])
                skip_rows = max(0, skip_rows - len(records))

    def _build_block(self, records: list[Record]) -> tuple[Block, dict[str, Any]]:
        width, row_errors = len(self.headers), {}
        has_unnamed_columns = "" in self.headers
        flat_cells: list[str] = []
        for row, (line_number, cells, error) in enumerate(records):
            if error or has_unnamed_columns or len(cells) != width:
                if error := error or self._validate_cells(line_number, cells):
                    row_errors[row] = error
                cells = (cells + [""] * width)[:width]
            flat_cells += cells
        kept_cells = {name: flat_cells[self.headers.index(name) :: width] for name in self.keep}
        for row in row_errors:  # the cells of a malformed row must not affect the decimal mark
            flat_cells[row * width : (row + 1) * width] = [""] * width
        columns = {
            node: self._encode_cells(node, flat_cells[i::width]) for node, i in self.node_indices.items()
        }
        numeric_nodes = [node for node in columns if self._is_numeric(node)]
        if self.decimal_mark is None:
            values = (value for node in numeric_nodes for value in columns[node].values if value)
            self.decimal_mark = detect_decimal_mark(values, self.delimiter)
        for node in numeric_nodes:
            columns[node] = columns[node].map_values(lambda cell: normalize_numbers(cell, self.decimal_mark))
        return Block(len(records), columns, row_errors), kept_cells

    def _validate_cells(self, line_number: int, cells: list[str]) -> str:
        """Return an error message if `cells` do not match the headers, and otherwise an empty string."""
        width = len(self.headers)
        mismatch = f"Line {line_number:,} has {len(cells)} cell{'s' * (len(cells) != 1)}, but the header has"
        if len(cells) < width:
            return (
                f"{mismatch} {width}. Check that the row is not truncated, "
                f"and write a {self.delimiter!r} for each empty cell."
            )
        if len(cells) > self.max_cell_count or any(cell.strip() for cell in cells[width:]):
            return (
                f"{mismatch} {width}. Name every column, and quote any cell that holds a {self.delimiter!r}."
            )
        for index, (header, cell) in enumerate(zip(self.headers, cells, strict=False)):
            if not header and cell.strip():
                return f"Line {line_number:,} has {cell[:60]!r} in column {index + 1}. Name that column."
        return ""

    def _is_numeric(self, node: str) -> bool:
        """Return whether the cells of `node` can be normalised as numbers without altering a state label."""
        variable = self.model.variables[node]
        if variable.states is None:
            return True
        has_numeric_states = bool(variable.values or self.model.spec.nodes[node].intervals)
        return has_numeric_states and all(
            normalize_numbers(state, mark) == state for state in variable.states for mark in ".,"
        )

    def _encode_cells(self, node: str, cells: list[str]) -> Column:
        """Encode `cells`, reading markers such as NA as missing unless `node` has a state of that name."""
        states = self.model.variables[node].states or ()
        markers = _MISSING_MARKERS.difference(state.casefold() for state in states)
        return encode_column(cells).map_values(
            lambda cell: None if cell.strip().casefold() in markers else cell
        )
