"""Join results with the kept cells of their rows, and pass them to a writer at regular intervals."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
lazy import polars

from finebayes.batch.job import Results
from finebayes.batch.writers import ResultWriter

_MAX_BUFFERED_CELLS = 1_000_000


class ResultBuffer:
    """Buffers results for `writer`. The output columns are `keep`, then `headers`, then `problem`."""

    def __init__(self, writer: ResultWriter, keep: Sequence[str], headers: Sequence[str]) -> None:
        self.writer, self.headers = writer, headers
        self.kept_columns = {name: polars.Series(name, [], polars.String) for name in keep}
        """The kept cells of the rows that have been read but not yet written."""
        self.results: list[Results] = []
        self.row_count, self.last_flush_time = 0, time.monotonic()

    def add_kept_cells(self, cells: Mapping[str, Any]) -> None:
        for name, column in cells.items():
            previous, series = self.kept_columns[name], polars.Series(name, column)
            self.kept_columns[name] = polars.concat([previous, series]) if len(previous) else series

    def add_results(self, results: Results) -> None:
        self.results.append(results)
        self.row_count += results.row_count
        is_due = time.monotonic() > self.last_flush_time + self.writer.flush_interval
        if is_due or self.row_count * len(self.headers) > _MAX_BUFFERED_CELLS:
            self.flush()

    def flush(self) -> None:
        buffered, self.results, self.row_count = self.results, [], 0
        values = np.hstack([np.empty((len(self.headers), 0)), *(results.values for results in buffered)])
        problems: list[str | None] = [None] * values.shape[1]
        row_count = 0
        for results in buffered:
            for row, problem in results.problems.items():
                problems[row_count + row] = problem
            row_count += results.row_count
        kept_columns = [series.head(row_count) for series in self.kept_columns.values()]
        self.kept_columns = {name: series.slice(row_count) for name, series in self.kept_columns.items()}
        columns = [polars.Series(name, column) for name, column in zip(self.headers, values, strict=True)]
        if len(failed_rows := np.isnan(values[-1]).nonzero()[0]):
            columns = [series.scatter(failed_rows, None) for series in columns]
        problem_column = polars.Series("problem", problems, polars.String)
        self.writer.write_frame(polars.DataFrame([*kept_columns, *columns, problem_column]))
        self.last_flush_time = time.monotonic()
