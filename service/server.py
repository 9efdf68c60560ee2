"""Runs the app with uvicorn."""

import contextlib
import socket

import uvicorn

from prep.errors import PrepError, StoreError
from prep.events import Listener
from service.app import create_app
from service.shutdown import Draining, DrainingServer
from service.stores import list_root, open_root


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
