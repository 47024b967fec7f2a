"""Report the progress of a long run on standard error."""

import itertools
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from rich.console import Console
lazy from rich.progress import MofNCompleteColumn, Progress

from finebayes.cli import terminal
from finebayes.cli.signals import use_signal_handler

INITIAL_DELAY = 1.5
REFRESH_INTERVAL = 0.25
LOG_INTERVAL = 5.0
"""The seconds between progress lines when standard error is not a terminal."""


@contextmanager
def show_solver_progress(activity: str) -> Iterator[Callable[[str, int, float], None]]:
    """Show a status line while the block runs, and yield a `progress` callback for `Network.infer`.

    Ctrl-C terminates the process at once, even inside an array operation, so the block must write no file.
    """
    start_time, finished, status = time.monotonic(), threading.Event(), activity

    def update_status(method: str, iteration: int, error: float) -> None:
        nonlocal status
        status = f"{activity}: {method}, round {iteration}, error {error:.2g}"

    def print_status() -> None:
        is_terminal, width = sys.stderr.isatty(), 0
        interval = REFRESH_INTERVAL if is_terminal else LOG_INTERVAL
        for delay in itertools.chain([INITIAL_DELAY], itertools.repeat(interval)):
            if finished.wait(delay):
                break
            line = f"{status} ({time.monotonic() - start_time:.0f} s)"
            width = max(width, len(line))
            print(f"\r{line:{width}}\r" if is_terminal else f"{line}\n", end="", file=sys.stderr, flush=True)
        if is_terminal and width:
            print(f"{'':{width}}\r", end="", file=sys.stderr, flush=True)

    reporter = threading.Thread(target=print_status, daemon=True)
    try:
        with use_signal_handler(signal.SIGINT, signal.SIG_DFL):
            reporter.start()
            yield update_status
    finally:
        finished.set()
        reporter.join()


@contextmanager
def show_row_progress(completed: int, total: int | None, *, enabled: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function that adds finished rows to a progress bar, or to periodic lines in a log."""
    if enabled and sys.stderr.isatty():
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task("Rows", total=total, completed=completed)
            yield lambda row_count: bar.advance(task, row_count)
        return
    last_log_time = time.monotonic()

    def add_rows(row_count: int) -> None:
        nonlocal completed, last_log_time
        completed += row_count
        if enabled and time.monotonic() > last_log_time + LOG_INTERVAL:
            terminal.print_note(f"{completed:,} rows" + (f" of about {total:,}" if total else ""))
            last_log_time = time.monotonic()

    yield add_rows
