"""A real Dask scheduler and two worker processes, on loopback."""

import os
import re
import shlex
import signal
import socket
import ssl
import subprocess
import sys
from concurrent.futures import Executor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pytest
from click.testing import CliRunner

import finebayes as fb
from finebayes.cli.main import main

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


class WorkerKillingExecutor(Executor):
    """Kills one worker once several tasks have been sent."""

    def __init__(self, client):
        self.executor, self.submitted_count = client.get_executor(pure=False), 0
        self.killed_pid = min(client.run(os.getpid).values())

    def submit(self, function, *arguments):
        future = self.executor.submit(function, *arguments)
        self.submitted_count += 1
        if self.submitted_count == 4:
            future.result()
        if self.submitted_count == 12:
            os.kill(self.killed_pid, signal.SIGKILL)
        return future


def test_the_command_uses_a_scheduler(client, clinic, tmp_path):
    (table := tmp_path / "rows.csv").write_text("test\npos\nneg\n")
    arguments = ["batch", str(clinic), str(table)]
    result = CliRunner().invoke(main, [*arguments, "--scheduler", client.scheduler.address])
    assert result.exit_code == 0 and result.stdout == CliRunner().invoke(main, arguments).stdout


def test_a_worker_killed_mid_run_changes_nothing(client, gauge):
    net, table, executor = (
        fb.load(gauge),
        {"y": [f">{10 * i}" for i in range(30)]},
        WorkerKillingExecutor(client),
    )
    results = net.infer_many(table, targets=["x", "y"], executor=executor)  # one task for each row
    assert (
        executor.submitted_count > 12
        and executor.killed_pid not in client.run(os.getpid, on_error="ignore").values()
    )
    assert not any(results["problem"])
    expected = net.infer_many(table, targets=["x", "y"])
    np.testing.assert_allclose(results["x.mean"], expected["x.mean"], rtol=1e-9)


def read_recipe(heading):
    """Return the commands of the shell block under a heading of the manual."""
    text = (Path(__file__).parents[2] / "docs" / "batch.md").read_text().partition(f"### {heading}")[2]
    return re.search(r"```sh\n(.*?)```", text, re.DOTALL)[1].replace("\\\n", "").splitlines()


def start_dask(stack, command, ready_pattern, environment):
    """Start a Dask command, and return its process and the log line that matches `ready_pattern`."""
    arguments = [sys.executable, "-m", *shlex.split(command, comments=True)]
    process = stack.enter_context(
        subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, env=environment)
    )
    stack.callback(process.communicate)
    stack.callback(process.terminate)
    return process, next(filter(None, (re.search(ready_pattern, line) for line in process.stderr)))


@pytest.mark.parametrize("heading", ["A Dask cluster on one computer", "A Dask cluster on several computers"])
def test_documented_cluster_works_and_exposes_nothing_unauthenticated(clinic, monkeypatch, heading):
    monkeypatch.chdir(clinic.parent)
    Path("patients.csv").write_text("test\npos\n")
    *setup, scheduler, worker, batch = (
        re.sub("SCHEDULER_HOST|WORKER_HOST", "127.0.0.1", line) for line in read_recipe(heading) if line
    )
    script = "\n".join([*setup, "env -0"])
    variables = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, check=True).stdout
    environment = dict(entry.split("=", 1) for entry in variables.split("\0") if entry)
    with ExitStack() as stack:
        scheduler = scheduler.replace("8786", "0").replace("8787", "0")
        process, match = start_dask(stack, scheduler, r"Scheduler at: +(\S+):(\d+)", environment)
        worker = worker.replace("8786", match[2]).replace("--nworkers auto", "--nworkers 1")
        worker_process, _ = start_dask(stack, worker, "Registered to", environment)
        processes = [psutil.Process(process.pid), psutil.Process(worker_process.pid)]
        processes += processes[1].children(recursive=True)
        connections = [connection for entry in processes for connection in entry.net_connections()]
        assert {c.laddr.ip for c in connections if c.status == psutil.CONN_LISTEN} == {"127.0.0.1"}

        command = [sys.executable, "-m", *shlex.split(batch.replace("8786", match[2]))]
        subprocess.run(command, env=environment, check=True)
        assert Path("answers.parquet").exists()
        if "several" in heading:
            # Trusting the scheduler is not enough: a client must present the certificate too.
            context = ssl.create_default_context(cafile="dask.pem")
            context.check_hostname = False
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", int(match[2]))))
            with (
                pytest.raises(OSError),
                context.wrap_socket(connection, suppress_ragged_eofs=False) as stream,
            ):
                stream.recv(1)
