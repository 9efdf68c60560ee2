"""Runs tasks on Ray, with a bounded number in flight."""

import contextlib
import copy
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

from prep.engine.ray_session import ray_session
from prep.errors import PrepError
from prep.events import Listener
from prep.version import __version__

T = TypeVar("T")
R = TypeVar("R")

_WORKER_BYTES = 1_200_000_000
_SECONDS_BETWEEN_COUNTS = 5.0
_NO_MORE: Any = object()


def _call(function: Callable[[T], R], item: T) -> R | PrepError:
    """Runs a task, returning a `PrepError` as a value so that it arrives as it was raised."""
    try:
        return function(item)
    except PrepError as error:
        return error


def _look_for(paths: Sequence[str]) -> tuple[str, list[str]]:
    return __version__, [path for path in paths if not os.path.exists(path)]


class RayExecutor:
    def __init__(
        self,
        limit: int | None,
        address: str | None,
        listener: Listener,
        cleanup: contextlib.ExitStack,
    ) -> None:
        self._limit, self._address = limit, address
        self._listener, self._cleanup = listener, cleanup
        self._resources: dict[str, float] = {}
        self._counted_at = -_SECONDS_BETWEEN_COUNTS

    @cached_property
    def _ray(self) -> Any:
        self._listener.note(f"Joining Ray at {self._address}" if self._address else "Starting Ray")
        return self._cleanup.enter_context(ray_session(self._address, self._limit))

    def workers(self) -> int:
        by_memory = self._resource("memory") // _WORKER_BYTES
        return max(min(self._resource("CPU"), self._limit or by_memory), 1)

    def _resource(self, name: str) -> int:
        if time.monotonic() - self._counted_at >= _SECONDS_BETWEEN_COUNTS:  # clusters grow
            self._resources, self._counted_at = self._ray.cluster_resources(), time.monotonic()
        return int(self._resources.get(name, 0))

    def _max_in_flight(self) -> int:
        """How many tasks to submit at once. A queue hides latency and makes an autoscaler grow."""
        workers = self.workers()
        return 2 * workers if workers >= self._resource("CPU") else workers

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        waiting = iter(items)
        if (item := next(waiting, _NO_MORE)) is _NO_MORE:
            return
        remote = self._ray.remote(num_cpus=1, max_retries=5)(_call)
        if not self._resource("CPU"):
            self._listener.note("Waiting for the Ray cluster to get a worker with a CPU")
        running: list[Any] = []
        try:
            while running or item is not _NO_MORE:
                while item is not _NO_MORE and len(running) < self._max_in_flight():
                    running.append(remote.remote(function, item))
                    item = next(waiting, _NO_MORE)
                finished, running = self._ray.wait(running, timeout=1.0)
                for reference in finished:
                    yield self._result(reference)
        finally:
            if self._ray.is_initialized():
                for reference in running:
                    self._ray.cancel(reference)

    def require_shared(self, paths: Sequence[str]) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        here = self._ray.get_runtime_context().get_node_id()
        remote = self._ray.remote(num_cpus=0)(_call)
        looks = {
            node["NodeID"]: (
                node["NodeManagerHostname"],
                remote.options(
                    scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
                ).remote(_look_for, paths),
            )
            for node in self._ray.nodes()
            if node["Alive"] and node["Resources"].get("CPU") and node["NodeID"] != here
        }
        for host, reference in looks.values():
            version, unseen = self._result(reference)
            if version != __version__:
                raise PrepError(
                    f"The Ray node {host} has mosaic-prep {version}, not {__version__}.",
                    "Install the same version on every node.",
                )
            if unseen:
                raise PrepError(
                    f"The Ray node {host} cannot see {unseen[0]}.",
                    "Use a bucket, or a mount that every node shares at the same path.",
                )

    def _result(self, reference: Any) -> Any:
        errors = self._ray.exceptions
        try:
            result = self._ray.get(reference)
        except errors.RayTaskError as error:
            if "No module named 'prep" in str(error):
                raise PrepError(
                    "A Ray worker does not have mosaic-prep.", "Install it on every node."
                ) from error
            raise error.cause from error
        except errors.RayError as error:
            raise PrepError(
                f"A task failed on every try ({type(error).__name__}), most likely for memory.",
                "Run again with fewer --workers; finished shards are kept.",
            ) from error
        if isinstance(result, PrepError):
            raise result
        return copy.deepcopy(result)  # its arrays would pin Ray's object store until that is full
