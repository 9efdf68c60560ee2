"""Runs the app with uvicorn, and ends the requests that are still open when it stops."""

import asyncio
import contextlib
import socket

import uvicorn
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from prep.errors import PrepError, StoreError
from prep.events import Listener
from service.app import create_app
from service.stores import list_root, open_root

_GRACE_SECONDS = 1.0


def run_server(
    root: str, host: str, port: int, token: str | None, *, any_host: bool, listener: Listener
) -> None:
    store = open_root(root)
    with _listen(host, port) as listening:
        shown = f"[{host}]" if ":" in host else host
        listener.note(f"Serving {store.url} at http://{shown}:{listening.getsockname()[1]}/")
        try:
            list_root(store)
        except StoreError as error:  # it may be starting beside us, so keep going
            listener.warn(f"{error} Until then, requests get a 503.")
        config = uvicorn.Config(
            Draining(create_app(store, token=token, any_host=any_host)),
            log_level="warning",
            access_log=False,
            timeout_keep_alive=75,  # longer than load balancers keep an idle connection
            timeout_graceful_shutdown=3,  # for a client that is slow to take its answer
        )
        with contextlib.suppress(KeyboardInterrupt):  # the usual way to end it
            DrainingServer(config).run([listening])


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listening = socket.create_server((host, port), family=family)
    except OSError as error:
        raise PrepError(
            f"Cannot listen on {host}, port {port}: {error.strerror}.",
            "Choose another --port or --host.",
        ) from error
    # Connections inherit this. Without it, a reply's body waits 40 ms for its headers' ACK.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening


class Draining:
    """Wraps an app, so that a request which outlasts the service gets a 503.

    One may be waiting an hour for an epoch, or on a hung store. Left to uvicorn, each would be
    cancelled with a 500 and a traceback.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._open: set[asyncio.Timeout] = set()
        self._deadline: float | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        limit = asyncio.timeout_at(self._deadline)
        try:
            async with limit:
                self._open.add(limit)
                await self._app(scope, receive, send)
        except TimeoutError:
            if not limit.expired():
                raise
            answer = JSONResponse({"detail": "The service is stopping. Ask again."}, 503)
            await answer(scope, receive, send)
        finally:
            self._open.discard(limit)

    def drain(self) -> None:
        """Gives each open request a moment more to finish."""
        self._deadline = asyncio.get_running_loop().time() + _GRACE_SECONDS
        for limit in self._open:
            limit.reschedule(self._deadline)


class DrainingServer(uvicorn.Server):
    """A uvicorn server that drains its `Draining` app as it stops."""

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        assert isinstance(self.config.app, Draining)
        self.config.app.drain()
        await super().shutdown(sockets)
