"""What a request must be before the app sees it."""

from __future__ import annotations

import secrets
from collections.abc import Collection
from urllib.parse import urlsplit

from fastapi.datastructures import Headers
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK = ("localhost", "127.0.0.1", "::1")
_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src data: blob:; "
    b"connect-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-cache, private"),
]


class Gate:
    """Checks the Host, the Origin, the token and the size. Only the page's own files, which hold no data, are open."""

    def __init__(self, app: ASGIApp, token: str, hosts: Collection[str], max_bytes: int, max_upload_bytes: int) -> None:
        self._app = app
        self._authorization = f"Bearer {token}".encode()
        self._hosts = {host.lower().strip("[]") for host in (*LOOPBACK, *hosts)}
        self._max_bytes, self._max_upload_bytes = max_bytes, max_upload_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send) if scope["type"] == "lifespan" else None

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        refusal, body, more = self._refusal(scope), bytearray(), True
        is_upload = (scope["method"], scope["path"]) == ("POST", "/api/runs/from-file")
        most = self._max_upload_bytes if is_upload else self._max_bytes
        while more and refusal is None:
            if (message := await receive())["type"] == "http.disconnect":
                return
            body += message.get("body", b"")
            more = message.get("more_body", False)
            if len(body) > most:
                refusal = 413, f"The request is over {most:,} bytes. Send less."
        if refusal is not None:
            status, detail = refusal
            challenge = {"www-authenticate": "Bearer"} if status == 401 else None
            return await JSONResponse({"detail": detail}, status, challenge)(scope, receive, send_with_headers)
        unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        await self._app(scope, replay, send_with_headers)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if _name_in(host) not in self._hosts:
            return 403, "This server does not answer to that host name. Add it with --allow-host."
        if headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return 403, "Requests from other sites are refused."
        is_open = scope["method"] in ("GET", "HEAD") and (scope["path"] == "/" or scope["path"].startswith("/static/"))
        given = headers.get("authorization", "").encode("latin-1")
        if not is_open and not secrets.compare_digest(given, self._authorization):
            return 401, "Send the server's token, as `Authorization: Bearer TOKEN`."
        return None


def _name_in(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None
