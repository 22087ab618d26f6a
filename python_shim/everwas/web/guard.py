"""Who may see the pages or write through them, and what a page may do in the browser."""

import re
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
    # With no-referrer, our own forms would send the Origin "null".
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}
# Another name would be a site that has pointed its own at this machine. Another port is a tunnel's.
_OWN_HOST = re.compile(r"(?:127\.0\.0\.1|localhost|\[::1\])(?::(?P<port>[0-9]{1,5}))?")


class Guard:
    def __init__(self, pages: ASGIApp, key: str) -> None:
        self._pages, self._key = pages, key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._instead(Request(scope)) or self._pages)(scope, receive, send_with_headers)

    def _is_key(self, given: str) -> bool:
        return secrets.compare_digest(given.encode(errors="replace"), self._key.encode())

    def _instead(self, request: Request) -> Response | None:
        if not (host := _OWN_HOST.fullmatch(request.headers.get("host", ""))):
            return PlainTextResponse("Everwas answers only at 127.0.0.1 and localhost.", 421)
        # A page on another port of this host would have the cookie sent for it, so the key alone proves nothing.
        if request.method not in ("GET", "HEAD") and request.headers.get("origin") != f"http://{host[0]}":
            return PlainTextResponse("Everwas takes changes only from its own pages.", 403)
        # Browsers share cookies between ports, so each port that the browser sees has its own.
        cookie = f"everwas-{host['port'] or 80}"
        if self._is_key(request.query_params.get("key", "")):
            query = request.url.remove_query_params("key").query
            response = RedirectResponse(f"/{quote(request.scope['path'].lstrip('/'))}{query and '?'}{query}", 303)
            # A strict cookie would be left out after a link on another page. A lax one is still left out of its POSTs.
            response.set_cookie(cookie, self._key, httponly=True, samesite="lax")
            return response
        if not self._is_key(request.cookies.get(cookie, "")):
            return PlainTextResponse("Open the whole address that everwas serve printed, with its key.", 403)
        return None
