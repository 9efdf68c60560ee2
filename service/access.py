"""Access control: a bearer token, or else requests addressed to loopback only."""

import hmac
import ipaddress

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from service.page import page_response

_OPEN_PATHS = ("/healthz", "/readyz")
_CHALLENGE = {"WWW-Authenticate": "Bearer"}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class AccessControl:
    """Middleware that checks every request, so that a new route cannot be left open by mistake."""

    def __init__(self, app: ASGIApp, token: str | None, any_host: bool) -> None:
        self._app, self._token, self._any_host = app, token, any_host

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        guarded = scope["type"] == "http" and scope["path"] not in _OPEN_PATHS
        refusal = self._refusal(scope["path"], Headers(scope=scope)) if guarded else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, path: str, headers: Headers) -> Response | None:
        if self._token:
            scheme, _, sent = headers.get("authorization", "").partition(" ")
            matches = hmac.compare_digest(sent.strip().encode(), self._token.encode())
            if matches and scheme.lower() == "bearer":
                return None
            if path == "/":  # the page holds no data, and asks for the token
                return page_response(401, _CHALLENGE)
            detail = "The token is absent or wrong. Send `Authorization: Bearer $PREP_TOKEN`."
            return JSONResponse({"detail": detail}, 401, _CHALLENGE)
        # A web site can point its own name at 127.0.0.1, and read what a browser gets from there.
        if self._any_host or is_loopback(_host_name(headers.get("host", "localhost"))):
            return None
        detail = (
            "Without a token, only requests addressed to localhost are answered. "
            "Behind a proxy, start `prep serve` with PREP_TOKEN set, or with --no-token."
        )
        return JSONResponse({"detail": detail}, 403)


def _host_name(header: str) -> str:
    return header[1:].partition("]")[0] if header.startswith("[") else header.partition(":")[0]
