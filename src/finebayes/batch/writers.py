"""Write results incrementally. An output file is replaced only when every row is complete."""

import json
import os
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

lazy import polars

from finebayes import atomic
from finebayes.batch.job import NOT_CONVERGED_PREFIX
from finebayes.batch.readers import PARQUET_SUFFIXES
from finebayes.errors import FinebayesError


class Summary(NamedTuple):
    """Counts of the rows written so far, including those of an interrupted run that was resumed."""

    row_count: int = 0
    failed_count: int = 0
    unconverged_count: int = 0
    first_problem: str = ""

    def add_rows(self, problems: polars.Series) -> Summary:
        """Return the summary after further rows, whose `problem` column is `problems`."""
        rows = problems.is_not_null().arg_true()
        unconverged_count = int(problems.str.starts_with(NOT_CONVERGED_PREFIX).sum())
        first_problem = f"Row {self.row_count + rows[0] + 1:,}: {problems[rows[0]]}" if len(rows) else ""
        return Summary(
            self.row_count + len(problems),
            self.failed_count + len(rows) - unconverged_count,
            self.unconverged_count + unconverged_count,
            self.first_problem or first_problem,
        )


class ResultWriter(ABC):
    """A destination for data frames of results."""

    flush_interval = 0.2
    """The number of seconds for which results may be buffered."""
    summary = Summary()

    def write_frame(self, frame: polars.DataFrame) -> None:
        self._append_frame(frame)
        self.summary = self.summary.add_rows(frame["problem"])

    @abstractmethod
    def _append_frame(self, frame: polars.DataFrame) -> None: ...


class StdoutWriter(ResultWriter):
    def __init__(self, escape_formulas: Callable[[str], str]) -> None:
        self.escape_formulas = escape_formulas

    def _append_frame(self, frame: polars.DataFrame) -> None:
        text = _escape_frame(frame, self.escape_formulas).write_csv(include_header=not self.summary.row_count)
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()


class FileWriter(ResultWriter):
    """Collects rows and a checkpoint in the directory `<path>.unfinished` until `commit` is called.

    A run resumes from the checkpoint only if it has the same `fingerprint` of its inputs and options.
    """

    def __init__(self, path: Path, fingerprint: str | None) -> None:
        self.path, self.fingerprint = path, fingerprint
        self.directory = path.with_name(f"{path.name}.unfinished")
        self.checkpoint_path = self.directory / "progress.json"
        self.offset = 0
        """The amount of valid data: bytes for CSV, or part files for Parquet."""
        if path.is_dir() or not os.access(path.parent, os.W_OK | os.X_OK):
            raise FinebayesError(f"Cannot write {path}. Choose a file in a writable directory.")
        if self.checkpoint_path.exists():
            self._load_checkpoint()

    def _load_checkpoint(self) -> None:
        try:
            fingerprint, self.offset, summary = json.loads(self.checkpoint_path.read_bytes())
            self.summary = Summary(*summary)
        except ValueError, TypeError:
            fingerprint = None
        if fingerprint is None or fingerprint != self.fingerprint:
            raise FinebayesError(
                f"{self.directory} holds an unfinished run with another model, table or options. "
                "Write to another file, or delete that directory to start again."
            )
        if not self._is_data_intact():
            self.offset, self.summary = 0, Summary()

    @abstractmethod
    def _is_data_intact(self) -> bool:
        """Return whether all the data up to `offset` still exists."""

    @abstractmethod
    def _export_rows(self, destination: Path) -> None: ...

    def write_frame(self, frame: polars.DataFrame) -> None:
        self.directory.mkdir(exist_ok=True)
        super().write_frame(frame)
        atomic.write_file(self.checkpoint_path, json.dumps([self.fingerprint, self.offset, self.summary]))

    def commit(self) -> None:
        """Atomically replace `path` with the collected rows."""
        with atomic.replace_file(self.path) as temporary_path:
            self._export_rows(temporary_path)
        self.delete_checkpoint()

    def delete_checkpoint(self) -> None:
        for path in (self.checkpoint_path, *self.directory.glob("rows[.-]*")):
            path.unlink(missing_ok=True)
        with suppress(OSError):  # the directory stays if it also holds the user's own files
            self.directory.rmdir()


class _CsvWriter(FileWriter):
    def __init__(self, path: Path, fingerprint: str | None, escape_formulas: Callable[[str], str]) -> None:
        self.escape_formulas = escape_formulas
        super().__init__(path, fingerprint)

    @property
    def _rows_path(self) -> Path:
        return self.directory / "rows.csv"

    def _is_data_intact(self) -> bool:
        return self._rows_path.is_file() and self._rows_path.stat().st_size >= self.offset

    def _append_frame(self, frame: polars.DataFrame) -> None:
        with self._rows_path.open("ab") as file:
            file.truncate(self.offset)  # removes a partial write from a process that was killed
            _escape_frame(frame, self.escape_formulas).write_csv(file, include_header=not self.offset)
        self.offset = self._rows_path.stat().st_size

    def _export_rows(self, destination: Path) -> None:
        os.truncate(self._rows_path, self.offset)
        with self._rows_path.open("rb") as source, destination.open("wb") as file:
            shutil.copyfileobj(source, file)


class _ParquetWriter(FileWriter):
    """Parquet does not support appending, so each frame is a part file, and `commit` concatenates them."""

    flush_interval = 2.0

    def _get_part_path(self, index: int) -> Path:
        return self.directory.resolve() / f"rows-{index:06}.parquet"

    def _is_data_intact(self) -> bool:
        return all(self._get_part_path(index).is_file() for index in range(self.offset))

    def _append_frame(self, frame: polars.DataFrame) -> None:
        frame.write_parquet(self._get_part_path(self.offset), compression="lz4")
        self.offset += 1

    def _export_rows(self, destination: Path) -> None:
        parts = [self._get_part_path(index) for index in range(self.offset)]
        polars.scan_parquet(parts, glob=False, hive_partitioning=False).sink_parquet(destination)


@contextmanager
def open_writer(
    path: Path | None, fingerprint: str | None, escape_formulas: Callable[[str], str]
) -> Iterator[ResultWriter]:
    """Yield a writer for `path`, or for standard output if it is None.

    `escape_formulas` is applied to the text in CSV, so that a spreadsheet does not evaluate it.
    """
    try:
        if path is None:
            yield StdoutWriter(escape_formulas)
        elif path.suffix.lower() in PARQUET_SUFFIXES:
            yield _ParquetWriter(path, fingerprint)
        elif path.suffix.lower() == ".csv":
            yield _CsvWriter(path, fingerprint, escape_formulas)
        else:
            raise FinebayesError(f"Cannot tell the format of {path}. Use the extension .csv or .parquet.")
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FinebayesError(f"Cannot write {path or 'the results'}: {error.strerror or error}.") from None


def _escape_frame(frame: polars.DataFrame, escape_formulas: Callable[[str], str]) -> polars.DataFrame:
    """Apply `escape_formulas` to the headers, and to every cell that CSV represents as text."""

    def escape_column(series: polars.Series) -> polars.Series:
        name, dtype = escape_formulas(series.name), series.dtype
        if dtype.is_numeric() or dtype.is_temporal() or dtype == polars.Boolean:
            return series.rename(name)
        if series.null_count() == len(series):
            return polars.Series(name, dtype=polars.String).clear(len(series))
        cells = [None if cell in (None, "") else escape_formulas(str(cell)) for cell in series.to_list()]
        return polars.Series(name, cells, polars.String)

    return polars.DataFrame([escape_column(series) for series in frame.get_columns()])
