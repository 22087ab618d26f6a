"""Who may see the pages, and what a page may do in the browser."""

import secrets
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}


class Guard:
    def __init__(self, pages: ASGIApp, port: int, key: str) -> None:
        self._pages, self._key = pages, key
        # Another Host would be a site that has pointed its own name at this machine.
        self._hosts = {f"{name}:{port}".removesuffix(":80") for name in ("127.0.0.1", "localhost")}
        # Browsers share cookies between ports.
        self._cookie = f"everwas-{port}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._instead(Request(scope)) or self._pages)(scope, receive, send_with_headers)

    def _is_key(self, given: str) -> bool:
        return secrets.compare_digest(given.encode(errors="replace"), self._key.encode())

    def _instead(self, request: Request) -> Response | None:
        if request.headers.get("host") not in self._hosts:
            return PlainTextResponse("Everwas answers only at the address that everwas serve printed.", 421)
        if self._is_key(request.query_params.get("key", "")):
            query = request.url.remove_query_params("key").query
            response = RedirectResponse(f"/{quote(request.scope['path'].lstrip('/'))}{query and '?'}{query}", 303)
            response.set_cookie(self._cookie, self._key, httponly=True, samesite="strict")
            return response
        if not self._is_key(request.cookies.get(self._cookie, "")):
            return PlainTextResponse("Open the whole address that everwas serve printed, with its key.", 403)
        return None
