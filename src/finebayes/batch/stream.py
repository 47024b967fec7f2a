"""Split blocks of rows into tasks, run them locally or on an executor, and yield the results in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple
lazy from concurrent.futures import Executor, Future

import numpy as np

from finebayes.batch.columns import Block, find_unique_rows
from finebayes.batch.job import Job, Results, Row

_MAX_BLOCK_CELLS = 3_000_000
_MAX_BLOCK_ROWS = 50_000
_TARGET_TASK_SECONDS = 0.2
"""Long enough to amortise the cost of submitting a task, and short enough to balance the load."""
_MAX_TASK_ROWS = 200
_WINDOW_ROWS = 1024
"""The distinct rows that may share meshes. It is fixed, so that the digits do not depend on the executor."""


class _Task(NamedTuple):
    function: Callable[..., Any]
    argument: Any
    postprocess: Callable[[Any], Results]
    """Converts the return value of `function` to results. It runs in the calling process, in task order."""


def choose_block_size(job: Job, column_count: int) -> int:
    """Return the number of rows per block that bounds the memory of input and results together."""
    return max(1, min(_MAX_BLOCK_ROWS, _MAX_BLOCK_CELLS // (column_count + len(job.headers))))


def stream_results(
    job: Job, blocks: Iterable[Block], executor: Executor | None, max_pending: int
) -> Iterator[Results]:
    """Yield the results of consecutive rows, with at most `max_pending` tasks submitted at a time."""
    if executor is None:
        for task in _create_tasks(job, blocks, None):
            yield task.postprocess(task.function(task.argument))
        return
    pending: deque[tuple[_Task, Future]] = deque()
    try:
        for task in _create_tasks(job, blocks, executor):
            pending.append((task, executor.submit(task.function, task.argument)))
            while pending and (len(pending) >= max_pending or pending[0][1].done()):
                yield _collect_oldest(pending)
        while pending:
            yield _collect_oldest(pending)
    finally:
        for _, future in pending:
            future.cancel()


def _collect_oldest(pending: deque[tuple[_Task, Future]]) -> Results:
    task, future = pending.popleft()
    return task.postprocess(future.result())


def _create_tasks(job: Job, blocks: Iterable[Block], executor: Executor | None) -> Iterator[_Task]:
    for block in blocks:
        if parsed := job.prepare_vectorized(block):
            yield _Task(job.solve_vectorized, parsed, lambda results: results)
        else:
            yield from _UniqueRowScheduler(job, block).create_tasks(executor)


class _UniqueRowScheduler:
    """Solves each distinct row of a block once, and copies its result to the duplicates."""

    def __init__(self, job: Job, block: Block) -> None:
        self.job, self.block = job, block
        first_rows, self.inverse = find_unique_rows(block)
        self.first_rows = [*first_rows.tolist(), block.row_count]
        self.values = np.empty((len(job.headers), len(first_rows)))
        self.problems: dict[int, str] = {}
        self.finished_count = 0
        """The distinct rows whose results have been returned."""
        self.timed_count, self.elapsed_seconds = 0, 0.0

    def create_tasks(self, executor: Executor | None) -> Iterator[_Task]:
        """Try each window of rows on shared meshes, and yield tasks for the rows that this leaves."""
        rows = list(map(self._get_evidence, self.first_rows[:-1]))
        starts = range(0, len(rows), _WINDOW_ROWS)
        windows = (rows[start : start + _WINDOW_ROWS] for start in starts)
        shared = (executor.map if executor else map)(self.job.solve_shared, windows)
        for start, (values, is_solved) in zip(starts, shared, strict=True):
            end = start + len(is_solved)
            self.values[:, start:end] = values
            pending = (start + np.flatnonzero(~is_solved)).tolist()
            while True:
                count = self._choose_task_size(len(pending) + len(rows) - end) if executor else 1
                indices, pending = pending[:count], pending[count:]
                expand = partial(self._expand_results, indices, pending[0] if pending else end)
                yield _Task(self.job.solve_separately, [rows[index] for index in indices], expand)
                if not pending:
                    break

    def _choose_task_size(self, remaining_count: int) -> int:
        """Size a task from the measured time per row, with smaller tasks near the end of the block."""
        target_rows = int(_TARGET_TASK_SECONDS * self.timed_count / (self.elapsed_seconds + 1e-9))
        return max(1, min(_MAX_TASK_ROWS, target_rows, remaining_count // 8))

    def _get_evidence(self, row: int) -> Row:
        cells = ((name, values[codes[row]]) for name, (values, codes) in self.block.columns.items())
        return self.block.row_errors.get(row) or {name: cell for name, cell in cells if cell is not None}

    def _expand_results(self, indices: list[int], end: int, timed_results: tuple[Results, float]) -> Results:
        """Store the results of the distinct rows `indices`, and return all new ones up to `end`."""
        results, seconds = timed_results
        self.values[:, indices] = results.values
        self.problems.update((indices[row], problem) for row, problem in results.problems.items())
        self.timed_count, self.elapsed_seconds = (
            self.timed_count + len(indices),
            self.elapsed_seconds + seconds,
        )
        inverse = self.inverse[self.first_rows[self.finished_count] : self.first_rows[end]]
        self.finished_count = end
        rows = enumerate(inverse.tolist() if self.problems else ())
        problems = {row: self.problems[index] for row, index in rows if index in self.problems}
        return Results(self.values[:, inverse], problems)
