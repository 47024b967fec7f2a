import queue
import signal
import stat
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest
from click.testing import CliRunner

import finebayes as fb
from benchmarks.live_page import start_server
from finebayes import examples
from finebayes.cli.main import main
from finebayes.web.jobs import JOBS, Settings
from finebayes.web.server import create_listener
from finebayes.web.workers import Worker


def create_client(url):
    base_url, token = url.split("?token=")
    headers = {"Authorization": f"Bearer {token}"}
    return httpx.Client(base_url=base_url, headers=headers, timeout=120, trust_env=False)


@pytest.fixture(scope="module")
def server():
    with (
        start_server("example:diagnosis") as (url, process),
        create_client(url) as client,
    ):
        yield client, process


@pytest.fixture
def client(server):
    return server[0]


def test_posterior_matches_the_python_api(client):
    evidence = {"temperature": 82, "bearing": ["worn", "cracked"]}
    served = client.post("/api/posterior", json={"evidence": evidence, "k": 2}).json()
    posterior = fb.load(examples.path("diagnosis")).infer(evidence)
    assert served["nodes"]["oil"]["probs"] == pytest.approx(posterior["oil"].probs)
    assert served["nodes"]["load"]["bounds"]["mean"] == pytest.approx(
        posterior["load"].bounds(k=2).mean(), abs=1e-3
    )


def test_server_listens_on_loopback_only(server):
    sockets = psutil.Process(server[1].pid).net_connections("inet")
    assert {connection.laddr.ip for connection in sockets if connection.status == psutil.CONN_LISTEN} == {
        "127.0.0.1"
    }


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "127.0.0.1.other.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
    ids=str,
)
def test_other_host_or_origin_is_rejected(client, headers):
    assert client.get("/", headers=headers).status_code == 403
    assert client.post("/api/model", json={}, headers=headers).status_code == 403


def test_same_origin_response_has_a_content_security_policy(client):
    response = client.get("/", headers={"Host": "localhost:9000", "Origin": "http://localhost:9000"})
    assert response.status_code == 200
    assert "default-src 'self'" in response.headers["Content-Security-Policy"]


@pytest.mark.parametrize("path", ["/static/%2e%2e/server.py", "/static/..%2fserver.py", "/diagnosis.yaml"])
def test_no_other_file_is_served(client, path):
    assert client.get(path).status_code == 404


def test_invalid_requests_get_an_error_status(client):
    assert client.post("/api/posterior", content=b"[").status_code == 400
    assert client.post("/api/_run_inference", json={}).status_code == 404
    response = client.post("/api/posterior", json={"evidence": {"oil": "empty"}})
    assert response.status_code == 422
    assert "oil" in response.text and "empty" in response.text


def test_a_port_in_use_is_named():
    with create_listener(0) as listener, pytest.raises(fb.FinebayesError, match="--port"):
        create_listener(listener.getsockname()[1])


def test_job_that_exceeds_its_budget_is_killed_and_the_next_one_succeeds():
    solver_options = {"tol": 1e-3, "seconds": 0.1}
    worker = Worker(Settings(examples.path("diagnosis"), solver_options))
    try:
        first_process = worker._process
        blocking_body = defaultdict(signal.pause)  # reading any key blocks forever
        status, text = worker.run_job("layout", blocking_body, threading.Event())
        assert status == 503 and "budget of 0.1 s" in text
        assert not first_process.is_alive()
        solver_options["seconds"] = 600
        assert worker.run_job("model", {}, threading.Event())[0] == 200
    finally:
        worker.stop()


def list_workers(process):
    return [child for child in psutil.Process(process.pid).children() if "spawn_main" in str(child.cmdline())]


def test_slow_request_blocks_neither_other_requests_nor_ctrl_c():
    with (
        start_server("example:diagnosis", "--method", "sample", "--seconds", "600") as (url, process),
        create_client(url) as client,
        ThreadPoolExecutor() as threads,
    ):
        slow_request = threads.submit(client.post, "/api/posterior", json={"tol": 1e-9})
        # A second worker starts only when the slow request and another one are both pending.
        while len(list_workers(process)) < 2 and not slow_request.done():
            client.post("/api/model", json={})
        assert client.post("/api/posterior", json={"tol": 0.1}).json()["converged"]
        assert not slow_request.done()
        workers = list_workers(process)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
        assert not any(worker.is_running() for worker in workers)


@pytest.mark.parametrize("authorization", [b"", b"Bearer ", b"Bearer wrong", b"Bearer \xe9"])
def test_api_requires_the_token(client, authorization):
    headers = {"Authorization": authorization.strip()}
    assert client.get("/api/version", headers=headers).status_code == 403
    for job in JOBS:
        assert client.post(f"/api/{job}", json={}, headers=headers).status_code == 403


def test_each_server_has_its_own_token_and_does_not_log_it(client, capfd):
    with start_server("example:diagnosis") as (url, process), create_client(url) as other_client:
        assert other_client.get(url).status_code == 200
        assert other_client.get("/api/version").status_code == 200
        assert other_client.get("/api/version", headers=client.headers).status_code == 403
        process.terminate()
        log = process.stdout.read() + capfd.readouterr().err
    assert url.partition("?token=")[2] not in log


def test_browser_is_opened_without_the_token_on_its_command_line(monkeypatch):
    opened_urls, redirects = queue.Queue(), []

    def read_redirect(settings, listener, token):
        opened_url = opened_urls.get(timeout=60)
        path = Path.from_uri(opened_url)
        assert token not in opened_url and f"?token={token}" in path.read_text()
        assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700
        redirects.append(path)

    monkeypatch.setattr("webbrowser.open", opened_urls.put)
    monkeypatch.setattr("finebayes.web.server.run_server", read_redirect)
    CliRunner().invoke(main, ["serve", "example:diagnosis", "--port", "0", "--open"], catch_exceptions=False)
    assert len(redirects) == 1 and not redirects[0].exists()
