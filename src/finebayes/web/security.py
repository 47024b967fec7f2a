"""Restrict the server to its own page and to the user who started it."""

import re
import secrets
from http import HTTPStatus

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")  # any port, to allow SSH forwarding
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",  # the URL of the page contains the token
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_WRONG_ORIGIN = PlainTextResponse(
    "The Host or Origin header does not match this server.", HTTPStatus.FORBIDDEN
)
_WRONG_TOKEN = PlainTextResponse(
    "The access token is missing or out of date. Open the full URL that `finebayes serve` printed.",
    HTTPStatus.FORBIDDEN,
)


def restrict_origin(app: ASGIApp) -> ASGIApp:
    """Reject cross-origin requests and other host names (DNS rebinding), and add security headers."""

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        is_allowed = scope["type"] != "http" or _is_same_origin(Headers(scope=scope))
        await (app if is_allowed else _WRONG_ORIGIN)(scope, receive, send_with_headers)

    return handle_request


def _is_same_origin(headers: Headers) -> bool:
    host = headers.get("host", "").lower()
    return bool(_LOOPBACK_HOST.fullmatch(host)) and headers.get("origin") in (None, f"http://{host}")


def require_token(app: ASGIApp, token: str) -> ASGIApp:
    """Reject requests without the header `Authorization: Bearer <token>`.

    A cookie is unsuitable: browsers send it to every port of a host, including other users' servers.
    """
    expected = f"Bearer {token}".encode()

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        received = Headers(scope=scope).get("authorization", "").encode()
        await (app if secrets.compare_digest(received, expected) else _WRONG_TOKEN)(scope, receive, send)

    return handle_request
