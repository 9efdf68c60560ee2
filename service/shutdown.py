"""Ends the requests that are still open when the service is told to stop."""

import asyncio
import socket

import uvicorn
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_GRACE_SECONDS = 1.0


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
