"""The HTTP routes of the page, and the server that runs them."""

import asyncio
import json
import mimetypes
import socket
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route, Router
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from finebayes.errors import FinebayesError
from finebayes.web.jobs import JOBS, Body, Settings
from finebayes.web.security import require_token, restrict_origin
from finebayes.web.workers import WorkerPool

HOST = "127.0.0.1"
DEFAULT_PORT = 8765
MAX_REQUEST_BYTES = 16_000_000
STATIC_DIRECTORY = Path(__file__).parent / "static"


def create_app(settings: Settings, token: str) -> ASGIApp:
    """Return the ASGI application. Only the static files, which hold no model data, need no `token`."""
    mimetypes.add_type("text/javascript", ".js")  # Windows may map .js to text/plain, which browsers reject

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[dict[str, WorkerPool]]:
        pool = WorkerPool(settings)
        try:
            yield {"pool": pool}
        finally:
            await pool.stop()

    async def get_page(request: Request) -> Response:
        return FileResponse(STATIC_DIRECTORY / "index.html")

    async def get_version(request: Request) -> Response:
        return JSONResponse(settings.read_version())

    api = Router([Route("/version", get_version), Route("/{job}", _run_job, methods=["POST"])])
    routes = [
        Route("/", get_page),
        Mount("/api", require_token(api, token)),
        Mount("/static", StaticFiles(directory=STATIC_DIRECTORY)),
    ]
    return restrict_origin(Starlette(routes=routes, lifespan=lifespan))


async def _run_job(request: Request) -> Response:
    job = request.path_params["job"]
    if job not in JOBS:
        raise HTTPException(HTTPStatus.NOT_FOUND)
    body = await _read_json_body(request)
    cancelled = threading.Event()
    disconnect = asyncio.ensure_future(request.receive())
    disconnect.add_done_callback(lambda _: cancelled.set())
    try:
        status, text = await request.state.pool.run_job(job, body, cancelled)
    finally:
        disconnect.cancel()
    media_type = "application/json" if status == HTTPStatus.OK else "text/plain"
    return Response(text.encode(errors="backslashreplace"), status, media_type=media_type)


async def _read_json_body(request: Request) -> Body:
    content = bytearray()
    with suppress(ClientDisconnect, ValueError, RecursionError):
        async for chunk in request.stream():
            content += chunk
            if len(content) > MAX_REQUEST_BYTES:
                raise HTTPException(413, f"The request exceeds {MAX_REQUEST_BYTES:,} bytes.")
        if isinstance(body := json.loads(content), dict):
            return body
    raise HTTPException(HTTPStatus.BAD_REQUEST, "The request must be a JSON object.")


def create_listener(port: int | None) -> socket.socket:
    """Listen on the loopback interface. If `port` is None, use the default port, or else any free port."""
    try:
        listener = socket.create_server((HOST, DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return create_listener(0)
        raise FinebayesError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # avoids a 40 ms delayed ACK per response
    return listener


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Close the connections first, which cancels the running jobs instead of waiting for them."""
        for connection in list(self.server_state.connections):
            connection.transport.close()
        await super().shutdown(sockets)


def run_server(settings: Settings, listener: socket.socket, token: str) -> None:
    """Serve requests on `listener` until interrupted."""
    # The access log would record the token in the URL of the page.
    config = uvicorn.Config(
        create_app(settings, token), log_level="warning", access_log=False, ws="none", proxy_headers=False
    )
    _Server(config).run([listener])
