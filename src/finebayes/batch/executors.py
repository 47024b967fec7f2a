"""The executors of `finebayes batch`: a local process pool, or a Dask cluster."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, ProcessPoolExecutor
from contextlib import contextmanager

lazy import distributed
lazy from distributed.client import ClosedClientError
lazy from distributed.comm import CommClosedError
lazy from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from finebayes.errors import FinebayesError
from finebayes.extras import require_extra

_CONNECT_TIMEOUT = 10
_TASKS_PER_WORKER = 3
_CLUSTER_HELP = "To start a cluster, follow docs/batch.md in the finebayes repository."


@contextmanager
def start_process_pool(worker_count: int) -> Iterator[tuple[Executor | None, int]]:
    """Yield an executor, which is None for a single worker, and the number of tasks that saturates it."""
    if worker_count == 1:
        yield None, 1
        return
    # Otherwise glibc returns each row's arrays to the operating system and requests them again.
    for threshold in ("TRIM", "MMAP"):
        os.environ.setdefault(f"MALLOC_{threshold}_THRESHOLD_", str(32 << 20))
    pool = ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"), _initialize_worker)
    try:
        yield pool, _TASKS_PER_WORKER * worker_count
    except BrokenExecutor:
        raise FinebayesError(
            "A worker process died, possibly because it ran out of memory. Lower --workers or --memory."
        ) from None
    finally:
        pool.terminate_workers()


def _initialize_worker() -> None:
    """Use one BLAS thread, leave Ctrl-C to the parent process, and exit when the parent does."""
    threadpool_limits(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


@contextmanager
def connect_to_cluster(address: str) -> Iterator[tuple[Executor, int]]:
    """Yield an executor for the Dask scheduler at `address`, and the number of tasks that saturates it.

    This only connects: it starts no scheduler and listens on no port. Dask's configuration supplies the
    certificates for a `tls://` address.
    """
    require_extra("dask", "--scheduler")
    try:
        client = distributed.Client(address, timeout=_CONNECT_TIMEOUT, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise FinebayesError(
            f"Cannot connect to a Dask scheduler at {address}: {error}. "
            f"Check the address and, for tls://, the certificates. {_CLUSTER_HELP}"
        ) from None
    with client, _suppress_logging():
        try:
            client.wait_for_workers(1, timeout=_CONNECT_TIMEOUT)
        except TimeoutError:
            raise FinebayesError(f"The cluster at {address} has no workers. {_CLUSTER_HELP}") from None
        try:
            yield client.get_executor(pure=False), _TASKS_PER_WORKER * sum(client.nthreads().values())
        except CancelledError, ClosedClientError, CommClosedError:
            raise FinebayesError(f"The connection to the Dask scheduler at {address} was lost.") from None
        except distributed.KilledWorker:
            raise FinebayesError(
                "Several workers died on the same row, possibly from lack of memory. Lower --memory."
            ) from None


@contextmanager
def _suppress_logging() -> Iterator[None]:
    """Dask logs a traceback for each broken connection, although it reconnects or we report the error."""
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
