"""`Network.infer_many`: inference for each row of an in-memory table."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any
lazy from concurrent.futures import Executor

import numpy as np
lazy import narwhals as nw

from finebayes.batch.columns import Block, encode_column
from finebayes.batch.headers import HeaderMatcher, check_kept_columns
from finebayes.batch.job import NOT_CONVERGED_PREFIX, Job
from finebayes.batch.stream import choose_block_size, stream_results
from finebayes.errors import ConvergenceWarning, EvidenceError, QueryError
from finebayes.frontend.model import Model
from finebayes.spelling import format_names

_MAX_PENDING_TASKS = 64
_OPTIONS = ("targets", "tol", "tail", "method", "scenario", "seconds", "memory", "seed")


def infer_many(
    model: Model, table: Any, *, executor: Executor | None = None, keep: Iterable[Any] = (), **options: Any
) -> Any:
    """Return one row of results per row of `table`, in a table of the same type.

    `keep` names the columns to copy to the result. `options` are those of `Network.infer`.
    """
    if unknown := [name for name in options if name not in _OPTIONS]:
        known = format_names((*_OPTIONS, "keep", "executor"))
        raise QueryError(f"infer_many has no option {unknown[0]!r}. It has {known}.")
    if executor is not None and not hasattr(executor, "submit"):
        raise QueryError(f"executor must be a concurrent.futures.Executor, not {executor!r}.")
    if type(executor).__name__ == "Client":  # a Dask client's own submit would hash every task
        executor = executor.get_executor(pure=False)  # type: ignore[union-attr]
    job, keep = Job(model, options), [keep] if isinstance(keep, str) else list(keep)
    frame = None if isinstance(table, Mapping) else _wrap_frame(table)
    columns = _validate_columns(table) if frame is None else frame.to_dict()
    headers = list(columns)
    check_kept_columns(keep, headers, job.headers)
    indices = HeaderMatcher(model).index_columns(headers, keep, "keep=[{!r}]")
    evidence = {node: columns[headers[index]] for node, index in indices.items()}
    row_count = len(columns[headers[0]] if frame is None else frame)

    values, problems = _solve_table(job, evidence, row_count, executor)
    if frame is None:
        return {name: table[name] for name in keep} | values | {"problem": problems}
    backend = frame.implementation
    result_columns: dict[Any, Any] = {name: columns[name] for name in keep}
    result_columns |= {name: nw.new_series(name, column, backend=backend) for name, column in values.items()}
    result_columns["problem"] = nw.new_series("problem", problems, nw.String, backend=backend)
    result = nw.from_dict(result_columns, backend=backend).to_native()
    if (index := nw.maybe_get_index(frame)) is not None:
        result.index = index
    return result


def _solve_table(
    job: Job, evidence: Mapping[str, Any], row_count: int, executor: Executor | None
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Return the numeric result columns and the `problem` column. Warn if any row did not converge."""
    values, problems = np.empty((len(job.headers), row_count)), [""] * row_count
    blocks = _split_into_blocks(evidence, row_count, choose_block_size(job, len(evidence)))
    offset = unconverged_count = 0
    for results in stream_results(job, blocks, executor, _MAX_PENDING_TASKS):
        values[:, offset : offset + results.row_count] = results.values
        for row, problem in results.problems.items():
            problems[offset + row] = problem
            unconverged_count += problem.startswith(NOT_CONVERGED_PREFIX)
        offset += results.row_count
    if unconverged_count:
        message = f"{unconverged_count:,} of {row_count:,} rows did not converge. See the column 'problem'."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    return dict(zip(job.headers, values, strict=True)), problems


def _wrap_frame(table: Any) -> nw.DataFrame[Any]:
    try:
        return nw.from_native(table, eager_only=True)
    except nw.exceptions.DuplicateError as error:
        raise EvidenceError(f"The table has duplicate column names. Rename or remove one. {error}") from None
    except TypeError:
        raise EvidenceError(
            "The table must be a dict of columns, a pandas or Polars DataFrame or a PyArrow Table, "
            f"not a {type(table).__name__}."
        ) from None


def _validate_columns(table: Mapping[Any, Any]) -> dict[Any, Any]:
    """Check that `table` has one-dimensional columns of equal length, and return them as sequences."""
    if not table:
        raise EvidenceError("The table has no columns. Give a list of values for each observed node.")
    columns = {name: _convert_to_sequence(name, column) for name, column in table.items()}
    first_name, first_column = next(iter(columns.items()))
    for name, column in columns.items():
        if len(column) != len(first_column):
            raise EvidenceError(
                f"Column {name!r} has {len(column):,} rows, but {first_name!r} has "
                f"{len(first_column):,}. Pad the shorter column with None."
            )
    return columns


def _convert_to_sequence(name: Any, column: Any) -> Any:
    if isinstance(column, list | tuple) or (isinstance(column, np.ndarray) and column.ndim == 1):
        return column
    if isinstance(column, str | bytes | Mapping | set | np.ndarray) or not isinstance(column, Iterable):
        raise EvidenceError(f"Column {name!r} must be a list with a cell for each row, not {column!r:.60}.")
    return list(column)


def _split_into_blocks(columns: Mapping[str, Any], row_count: int, block_size: int) -> Iterator[Block]:
    for start in range(0, row_count, block_size):
        encoded = {
            node: encode_column(_convert_to_list(column[start : start + block_size]))
            for node, column in columns.items()
        }
        yield Block(min(block_size, row_count - start), encoded)


def _convert_to_list(cells: Any) -> Sequence[Any]:
    if isinstance(cells, list | tuple):
        return cells
    return cells.tolist() if isinstance(cells, np.ndarray) else cells.to_list()
