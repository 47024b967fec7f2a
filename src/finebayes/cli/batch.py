"""`finebayes batch`: inference for each row of a file of evidence."""

import gzip
import hashlib
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click

from finebayes.batch.columns import Block
from finebayes.batch.csv_reader import CsvReader
from finebayes.batch.executors import connect_to_cluster, start_process_pool
from finebayes.batch.headers import check_kept_columns
from finebayes.batch.job import Job
from finebayes.batch.readers import PARQUET_SUFFIXES, ParquetReader, TableReader, translate_read_errors
from finebayes.batch.result_buffer import ResultBuffer
from finebayes.batch.stream import choose_block_size, stream_results
from finebayes.batch.writers import FileWriter, ResultWriter, open_writer
from finebayes.cli import options, terminal
from finebayes.cli.progress import show_row_progress
from finebayes.cli.signals import defer_interrupts, interrupt_on_sigterm
from finebayes.errors import EvidenceError, FinebayesError
from finebayes.extras import require_extra
from finebayes.io.files import load_model
from finebayes.io.spreadsheet import escape_formulas

_DECIMAL_MARKS = {"point": ".", "comma": ","}


@click.command("batch")
@options.model
@click.argument("table", type=click.Path(path_type=Path, readable=False))
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="A .csv or .parquet file. The same command resumes an interrupted run. [default: standard output]",
)
@options.targets
@click.option("--keep", multiple=True, metavar="COLUMN", help="Copy a column, such as an id, to the answers.")
@click.option(
    "--decimal",
    type=click.Choice(list(_DECIMAL_MARKS)),
    help="A CSV's decimal mark, if its cells are ambiguous.",
)
@options.scenario
@options.solver_options
@click.option(
    "--workers", "worker_count", type=click.IntRange(1, 1024), help="Use this many local processes."
)
@click.option("--scheduler", metavar="ADDRESS", help="Use the Dask cluster of this scheduler.")
def command(
    model: Path,
    table: Path,
    output: Path | None,
    targets: tuple[str, ...],
    keep: tuple[str, ...],
    decimal: str | None,
    worker_count: int | None,
    scheduler: str | None,
    **solver_options: Any,
) -> None:
    """Answer each row of TABLE, a CSV or Parquet file with one column per observed node.

    An empty cell is unobserved. A row that has no answer says why in the column `problem`.
    """
    if worker_count and scheduler:
        raise click.UsageError("Give --workers or --scheduler, not both.")
    require_extra("tables", "finebayes batch")
    options.check_output_is_not_input(output, model, table)
    job = Job(load_model(model), {"targets": targets or None, **solver_options})
    with _open_reader(table, job, keep, _DECIMAL_MARKS.get(decimal or "")) as reader:
        check_kept_columns(reader.keep, reader.headers, job.headers)
        fingerprint = None
        if output and table.is_file():
            result_options = sorted((k, v) for k, v in job.options.items() if k not in ("seconds", "memory"))
            fingerprint = _compute_fingerprint([model, table], (result_options, keep, decimal))
        pool = connect_to_cluster(scheduler) if scheduler else start_process_pool(worker_count or 1)
        with interrupt_on_sigterm(), open_writer(output, fingerprint, escape_formulas) as writer:
            try:
                with pool as (executor, max_pending):
                    _process_rows(job, reader, writer, executor, max_pending)
            except BaseException as error:
                _report_unfinished_run(writer, can_resume=not isinstance(error, EvidenceError))
                raise
            finally:
                for message in reader.warnings:
                    terminal.print_warning(f"{table}: {message}")
            _finish_output(writer)


@contextmanager
def _open_reader(
    path: Path, job: Job, keep: Sequence[str], decimal_mark: str | None
) -> Iterator[TableReader]:
    with ExitStack() as stack:
        with translate_read_errors(path):
            if path.suffix.lower() in PARQUET_SUFFIXES:
                reader: TableReader = ParquetReader(path, job.model, keep)
            else:
                is_gzipped = path.suffix.lower() == ".gz"
                open_file: Any = gzip.open if is_gzipped else open
                file = stack.enter_context(open_file(path, "rt", encoding="utf-8-sig", newline=""))
                reader = CsvReader(path, file, job.model, keep, decimal_mark)
                if path.is_file() and not is_gzipped:
                    reader.row_count = _count_lines(path) - 1
        yield reader


def _count_lines(path: Path) -> int:
    with path.open("rb") as file:
        return sum(chunk.count(b"\n") for chunk in iter(lambda: file.read(1 << 22), b""))


def _compute_fingerprint(paths: Sequence[Path], settings: object) -> str:
    """Hash the files and the settings that determine the results, to detect a change before resuming."""
    fingerprint = hashlib.sha256(repr(settings).encode())
    for path in paths:
        with translate_read_errors(path), path.open("rb") as file:
            fingerprint.update(hashlib.file_digest(file, "sha256").digest())
    return fingerprint.hexdigest()


def _process_rows(
    job: Job, reader: TableReader, writer: ResultWriter, executor: Executor | None, max_pending: int
) -> None:
    """Solve and write the rows that `writer` lacks. Finished rows are written even after an interrupt."""
    if skip_rows := writer.summary.row_count:
        terminal.print_note(f"Resuming after row {skip_rows:,}.")
    buffer = ResultBuffer(writer, reader.keep, job.headers)

    def read_blocks() -> Iterator[Block]:
        for block, kept_cells in reader.read_blocks(choose_block_size(job, len(reader.headers)), skip_rows):
            buffer.add_kept_cells(kept_cells)
            yield block

    results_go_to_terminal = not isinstance(writer, FileWriter) and sys.stdout.isatty()
    try:
        with show_row_progress(skip_rows, reader.row_count, enabled=not results_go_to_terminal) as add_rows:
            for results in stream_results(job, read_blocks(), executor, max_pending):
                with defer_interrupts():
                    buffer.add_results(results)
                add_rows(results.row_count)
    finally:
        with defer_interrupts():
            if buffer.results:
                buffer.flush()
    if reader.error:
        raise EvidenceError(f"{reader.path}: {reader.error}")
    if not writer.summary.row_count:
        buffer.flush()  # a table without rows still gets a header


def _report_unfinished_run(writer: ResultWriter, *, can_resume: bool) -> None:
    if isinstance(writer, FileWriter) and writer.summary.row_count:
        terminal.print_note(
            f"{writer.path} was not changed. The first {writer.summary.row_count:,} rows are in "
            f"{writer.directory}. "
            + (
                "Run the same command to resume."
                if can_resume and writer.fingerprint
                else "Delete that directory before you run the command again."
            )
        )


def _finish_output(writer: ResultWriter) -> None:
    """Commit the output unless every row failed, and report the rows that have a problem."""
    row_count, failed_count, unconverged_count, first_problem = writer.summary
    if failed_count and failed_count == row_count:
        if isinstance(writer, FileWriter):
            writer.delete_checkpoint()
            terminal.print_note(f"{writer.path} was not changed. Omit -o to see the problem of each row.")
        raise FinebayesError(f"No row has an answer. {first_problem}")
    if isinstance(writer, FileWriter):
        writer.commit()
    counts = {"without an answer": failed_count, "not converged": unconverged_count}
    if description := " and ".join(f"{count:,} {label}" for label, count in counts.items() if count):
        terminal.print_warning(
            f"Of {row_count:,} rows, {description}; see the column 'problem'. {first_problem}"
        )
    if unconverged_count:
        sys.exit(terminal.EXIT_NOT_CONVERGED)
