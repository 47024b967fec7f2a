"""Run jobs in worker processes, so that a slow job can be killed and never blocks the server."""

import asyncio
import json
import multiprocessing
import signal
import threading
import time
import traceback
import warnings
from collections import deque
from http import HTTPStatus
from multiprocessing.connection import Connection

from finebayes.errors import ConvergenceWarning, FinebayesError
from finebayes.web.jobs import JOBS, Body, Session, Settings, make_cache_key

type Reply = tuple[HTTPStatus, str]
"""A status, with JSON if the job succeeded and an error message otherwise."""

MAX_WORKERS = 4
IDLE_WORKER_TIMEOUT = 0.3
"""Seconds to wait for a busy worker before starting another."""
CANCEL_TIMEOUT = 1.0
"""Seconds that a cancelled job may run before its worker is killed: about the cost of a restart."""
LOAD_TIMEOUT = 120.0


def _run_worker_loop(connection: Connection, settings: Settings) -> None:
    """Run jobs until `connection` closes. None is sent before each job, once the model is loaded."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("ignore", ConvergenceWarning)  # the page displays the convergence status itself
    session = None
    while True:
        try:
            job, body = connection.recv()
        except EOFError:
            return
        try:
            if session is None or session.version != settings.read_version():
                session = Session(settings)
            connection.send(None)
            reply = HTTPStatus.OK, json.dumps(JOBS[job](session, body), allow_nan=False)
        except FinebayesError as error:
            reply = HTTPStatus.UNPROCESSABLE_ENTITY, str(error)
        except Exception as error:
            traceback.print_exc()
            reply = HTTPStatus.INTERNAL_SERVER_ERROR, f"finebayes failed on this request: {error!r}"
        connection.send(reply)


class Worker:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, child_connection = context.Pipe()
        self._process = context.Process(
            target=_run_worker_loop, args=(child_connection, self._settings), daemon=True
        )
        self._process.start()
        child_connection.close()
        self.cache_keys: deque[str] = deque(maxlen=8)
        """The cache keys of the posteriors that the process may still hold."""

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self._connection.close()

    def run_job(self, job: str, body: Body, cancelled: threading.Event) -> Reply:
        """Run a job and wait for its reply. Restart the process if it times out or is cancelled."""
        budget = self._settings.solver_options["seconds"]
        try:
            self._connection.send((job, body))
            # The margin lets an engine that has used up its budget return its best estimate.
            return self._receive_reply(LOAD_TIMEOUT, cancelled) or self._receive_reply(
                1.1 * budget + 2, cancelled
            )
        except TimeoutError:
            message = (
                f"The computation exceeded the budget of {budget:g} s and was stopped. Choose a "
                "coarser accuracy, open a node and show only those nearby, or serve with more --seconds."
            )
        except EOFError, OSError:
            message = "The worker process died, possibly because it ran out of memory. Lower --memory."
        self.stop()
        self._start()
        return HTTPStatus.SERVICE_UNAVAILABLE, message

    def _receive_reply(self, timeout: float, cancelled: threading.Event) -> Reply:
        start = time.monotonic()
        while not self._connection.poll(0.05):
            if time.monotonic() - start > (CANCEL_TIMEOUT if cancelled.is_set() else timeout):
                raise TimeoutError
        return self._connection.recv()


class WorkerPool:
    """Starts with one worker, and adds workers while slow jobs keep the others busy."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._workers = [Worker(settings)]
        self._idle: asyncio.LifoQueue[Worker] = asyncio.LifoQueue()
        self._idle.put_nowait(self._workers[0])
        self._starting_task: asyncio.Task[None] | None = None
        self._closing = threading.Event()

    async def run_job(self, job: str, body: Body, cancelled: threading.Event) -> Reply:
        cache_key = make_cache_key(body)
        worker = await self._acquire_worker(cache_key)
        try:
            if cancelled.is_set():
                return HTTPStatus.SERVICE_UNAVAILABLE, "The request was cancelled."
            if job == "posterior" and cache_key not in worker.cache_keys:
                worker.cache_keys.append(cache_key)
            return await asyncio.to_thread(worker.run_job, job, body, cancelled)
        finally:
            self._idle.put_nowait(worker)

    async def _acquire_worker(self, cache_key: str) -> Worker:
        """Wait for an idle worker, preferring one that has cached the posterior for `cache_key`."""
        first = None
        while first is None:
            try:
                first = await asyncio.wait_for(self._idle.get(), IDLE_WORKER_TIMEOUT)
            except TimeoutError:
                if self._starting_task is None and len(self._workers) < MAX_WORKERS:
                    self._starting_task = asyncio.create_task(self._add_worker())
        idle = [first, *(self._idle.get_nowait() for _ in range(self._idle.qsize()))]
        chosen, *others = sorted(idle, key=lambda worker: cache_key not in worker.cache_keys)
        for worker in reversed(others):
            self._idle.put_nowait(worker)
        return chosen

    async def _add_worker(self) -> None:
        """Start another worker, and make it available once it has loaded the model."""
        self._workers.append(worker := Worker(self._settings))
        await asyncio.to_thread(worker.run_job, "model", {}, self._closing)
        self._idle.put_nowait(worker)
        self._starting_task = None

    async def stop(self) -> None:
        self._closing.set()
        if self._starting_task:
            await self._starting_task
        for worker in self._workers:
            worker.stop()
