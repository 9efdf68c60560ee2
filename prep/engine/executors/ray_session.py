"""Starts or joins Ray, quietly. A local Ray stays on loopback and contacts nothing."""

import contextlib
import fnmatch
import logging
import os
import secrets
import socket
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

from prep.errors import PrepError

_OBJECT_STORE_BYTES = 256 * 2**20  # tasks hand back only a few numbers, or a scan's labels
_SECONDS_FOR_A_HEAD_TO_ANSWER = 10

_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` uploads the folder and builds a new venv
}
_LOCAL = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, keeps any system on loopback
    "RAY_task_oom_retries": "3",
    "RAY_worker_niceness": "0",  # at its 15, a trainer on this machine would starve its own supply
    "RAY_enable_metrics_collection": "0",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
_TESTED_RAY = "2.61.*"
_KEEPING_TO_LOOPBACK = {
    # Ray read the variable on import, which the caller may have done before us.
    "ray._private.ray_constants.ENABLE_RAY_CLUSTER": False,
    # Even with the dashboard off, this process would ask cloud metadata servers where it is.
    "ray._private.node.Node.start_api_server": mock.DEFAULT,
}
# The autoscaler and the forwarder of logs: two Python processes that only slow a local Ray's start.
_NOT_NEEDED = ("ray._private.node.Node.start_monitor", "ray._private.node.Node.start_log_monitor")
# Its two agents, for metrics and runtime environments, are half of what a start costs, and a raylet
# gives up if they take 15 s. It insists on a command for each: this one waits for its end.
_IDLE = subprocess.list2cmdline([sys.executable, "-IS", "-c", "open(0).read()"])
_NO_AGENTS = [
    f"--dashboard_agent_command={_IDLE}",
    f"--runtime_env_agent_command={_IDLE}",
    "--dashboard_agent_listen_port=-1",  # Ray's own value for a service that is not in use
    "--metrics_agent_port=-1",
    "--metrics_export_port=-1",
    "--runtime_env_agent_port=-1",
]
_RUNTIME_ENV_VARIABLES = {"RAY_JOB_CONFIG_JSON_ENV_VAR", "RAY_RUNTIME_ENV_HOOK"}


def is_connected() -> bool:
    """True if the caller has started or joined Ray already."""
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


@contextlib.contextmanager
def ray_session(address: str | None, cpus: int | None) -> Iterator[Any]:
    """Yields the `ray` module, connected. A Ray that the caller started is used as it is."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, _ALWAYS | ({} if address else _LOCAL)))
        import ray

        if not ray.is_initialized():
            stack.enter_context(
                mock.patch.object(logging.getLogger("ray"), "handlers", [logging.NullHandler()])
            )
            _replace(stack, "ray._private.worker.print_to_stdstream")
            _forget_token(ray)
            stack.callback(_forget_token, ray)
            options = _joining(address) if address else _starting(stack, ray.__version__, cpus)
            stack.callback(ray.shutdown)
            try:
                with warnings.catch_warnings(action="ignore"):
                    ray.init(log_to_driver=False, configure_logging=False, **options)
            except Exception as error:
                raise _explained(error, address) from error
        yield ray


def _replace(stack: contextlib.ExitStack, name: str, value: Any = mock.DEFAULT) -> bool:
    """Replaces a private name of Ray's, by default with a no-op. False if this Ray lacks it."""
    try:
        stack.enter_context(mock.patch(name, value))
    except (AttributeError, ImportError):
        return False
    return True


def _forget_token(ray: Any) -> None:
    """Clears Ray's cached token, which would lock this process's next session out."""
    with contextlib.suppress(AttributeError):
        ray._raylet.AuthenticationTokenLoader.instance().reset_cache()


def _starting(stack: contextlib.ExitStack, version: str, cpus: int | None) -> dict[str, Any]:
    # Without a token of this run's own, Ray would save one in the home folder, and say so.
    stack.enter_context(mock.patch.dict(os.environ, RAY_AUTH_TOKEN=secrets.token_hex(32)))
    for name, value in _KEEPING_TO_LOOPBACK.items():
        if not _replace(stack, name, value):
            raise PrepError(
                f"Ray {version} has no {name}, without which prep cannot keep it off the network.",
                f"Install ray=={_TESTED_RAY}; or give --workers 0, or --ray-address for a Ray "
                "that you start.",
            )
    for name in _NOT_NEEDED:
        _replace(stack, name)
    needs_agent = os.name != "posix" or _RUNTIME_ENV_VARIABLES & os.environ.keys()
    if fnmatch.fnmatch(version, _TESTED_RAY) and not needs_agent:  # another may lack these flags
        _leave_out_agents(stack)
    return {
        "address": "local",
        "num_cpus": cpus,
        "num_gpus": 0,
        "include_dashboard": False,
        "object_store_memory": _OBJECT_STORE_BYTES,
    }


def _leave_out_agents(stack: contextlib.ExitStack) -> None:
    try:
        from ray._private.services import start_ray_process
    except ImportError:
        return

    def start(command: list[str], kind: str, *arguments: Any, **options: Any) -> Any:
        last_word = _NO_AGENTS if kind == "raylet" else []
        return start_ray_process([*command, *last_word], kind, *arguments, **options)

    _replace(stack, "ray._private.services.start_ray_process", start)
    piped = {"RAY_enable_pipe_based_agent_to_parent_health_check": "1"}  # to an agent's input
    stack.enter_context(mock.patch.dict(os.environ, piped))


def _joining(address: str) -> dict[str, Any]:
    """Checks that a head answers, and returns `ray.init`'s options for joining it.

    Ray itself would retry a wrong address for minutes, printing as it goes.
    """
    host, _, port = address.rpartition("://")[2].rpartition(":")
    if address == "auto":
        return {"address": address}
    if not (host and port.isdecimal() and int(port) < 65536):
        raise PrepError(f"--ray-address {address} is not understood.", "Give HOST:PORT, or auto.")
    deadline = time.monotonic() + _SECONDS_FOR_A_HEAD_TO_ANSWER
    while True:
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
            return {"address": address}
        except OSError as error:
            if time.monotonic() > deadline:
                raise _explained(error, address) from error
            time.sleep(0.5)


def _explained(error: Exception, address: str | None) -> PrepError:
    reason = " ".join(str(error).split())[:300].rstrip(".")
    if address and "resolve node to connect to" in str(error.__cause__):
        return PrepError(
            f"Cannot join the Ray cluster at {address}: none of its nodes is on this machine, and "
            "a driver needs a raylet beside it.",
            f"Run prep on one of its nodes; or first run `ray start --address {address} "
            "--num-cpus 0` here; or use `ray job submit`.",
        )
    if address:
        return PrepError(
            f"Cannot join the Ray cluster at {address}: {reason}.",
            "Check that it is up, with this machine's versions of Ray and Python; "
            "or leave --ray-address out to run here.",
        )
    return PrepError(f"Ray did not start: {reason}.", "Use --workers 0 to run without it.")
