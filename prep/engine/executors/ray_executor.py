"""Runs tasks on Ray, with a bounded number in flight."""

import contextlib
import copy
import functools
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from prep.engine.executors import Executor, in_background
from prep.engine.executors.ray_session import is_connected, ray_session
from prep.errors import PrepError
from prep.events import Listener
from prep.render.warm_up import warming_up
from prep.store import is_remote, open_readable
from prep.store.archive import ArchiveStore
from prep.version import __version__

T = TypeVar("T")
R = TypeVar("R")

_WORKER_BYTES = 1_200_000_000
_SECONDS_BETWEEN_COUNTS = 5.0
_NO_MORE: Any = object()


class _Node(NamedTuple):
    cpus: int
    memory: int


def _call(function: Callable[[T], R], item: T) -> R | PrepError:
    """Runs a task, returning a `PrepError` as a value so that it arrives as it was raised."""
    try:
        return function(item)
    except PrepError as error:
        return error


def _check_node(paths: Sequence[str]) -> tuple[str, list[str]]:
    """Returns this node's version of prep, and the paths that it cannot see."""
    unseen = (path for path in paths if not os.path.exists(path))
    return __version__, [p for p in unseen if not isinstance(open_readable(p), ArchiveStore)]


class RayExecutor(Executor):
    """Starts or joins Ray when it is first needed."""

    def __init__(
        self,
        limit: int | None,
        address: str | None,
        listener: Listener,
        cleanup: contextlib.ExitStack,
    ) -> None:
        self._limit, self._address = limit, address
        self._listener, self._cleanup = listener, cleanup
        self._is_own = not address and not is_connected()
        self._session: Any = None
        self._nodes: list[_Node] = []
        self._counted_at = -_SECONDS_BETWEEN_COUNTS
        self._await_compiler: Callable[[], object] | None = None

    @property
    def _ray(self) -> Any:
        if self._session is None:
            if self._is_own and (unused := os.environ.get("RAY_ADDRESS")):
                self._listener.warn(
                    f"RAY_ADDRESS is set to {unused}, but a local Ray is used. "
                    "Give --ray-address auto to join that cluster."
                )
            address = self._address
            self._listener.note(f"Joining Ray at {address}" if address else "Starting Ray")
            self._session = self._cleanup.enter_context(ray_session(address, self._limit))
        return self._session

    def workers(self) -> int:
        nodes = self._worker_nodes()
        if self._limit:
            return max(min(sum(node.cpus for node in nodes), self._limit), 1)
        return max(sum(min(node.cpus, node.memory // _WORKER_BYTES) for node in nodes), 1)

    def _worker_nodes(self) -> list[_Node]:
        if time.monotonic() - self._counted_at >= _SECONDS_BETWEEN_COUNTS:  # clusters grow
            alive = (node["Resources"] for node in self._ray.nodes() if node["Alive"])
            nodes = (_Node(int(has.get("CPU", 0)), int(has.get("memory", 0))) for has in alive)
            self._nodes, self._counted_at = [n for n in nodes if n.cpus], time.monotonic()
        return self._nodes

    def _task_memory(self) -> int:
        """Returns the memory that a task reserves: less if none would fit, or under `--workers`."""
        room = [n.memory // min(n.cpus, self._limit or 1) for n in self._worker_nodes()]
        return min(_WORKER_BYTES, max(room, default=_WORKER_BYTES))

    def _max_in_flight(self) -> int:
        """Returns how many tasks to submit at once. A queue hides latency and feeds autoscalers."""
        workers = self.workers()
        is_held_back = self._limit and workers < sum(node.cpus for node in self._worker_nodes())
        return workers if is_held_back else 2 * workers

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        waiting = iter(items)
        item = next(waiting, _NO_MORE)
        if item is not _NO_MORE and self._is_own and self._session is None:
            yield from self._map_while_starting(function, itertools.chain([item], waiting))
            item = next(waiting, _NO_MORE)
        if item is _NO_MORE:
            return
        remote = self._ray.remote(num_cpus=1, max_retries=5)(_call)
        asking_for = functools.cache(lambda memory: remote.options(memory=memory))
        if not self._worker_nodes():
            self._listener.note("Waiting for the Ray cluster to get a worker with a CPU")
        running: list[Any] = []
        try:
            while running or item is not _NO_MORE:
                while item is not _NO_MORE and len(running) < self._max_in_flight():
                    running.append(asking_for(self._task_memory()).remote(function, item))
                    item = next(waiting, _NO_MORE)
                finished, running = self._ray.wait(running, timeout=1.0)
                for reference in finished:
                    yield self._result(reference)
        finally:
            if self._ray.is_initialized():
                for reference in running:
                    self._ray.cancel(reference)

    def _map_while_starting(self, function: Callable[[T], R], items: Iterator[T]) -> list[R]:
        """Works through one item or more on a thread, until Ray is up.

        Ray itself starts on this thread, since its processes end with the one that made them.
        """
        is_up = threading.Event()

        def work() -> list[R]:
            results = []
            for item in items:
                results.append(function(item))
                if is_up.is_set():
                    break
            return results

        early = in_background(work)
        try:
            self._worker_nodes()
        finally:
            is_up.set()
        return early.result()

    def start_compiling(self) -> None:
        if self._is_own:  # other machines have caches of their own
            self._await_compiler = self._cleanup.enter_context(warming_up())

    def await_compiling(self) -> None:
        if self._await_compiler:
            self._worker_nodes()  # Ray starts in the meantime
            self._await_compiler()

    def require_shared(self, paths: Iterable[str]) -> None:
        if self._is_own:  # its one node is this machine
            return
        here = self._ray.get_runtime_context().get_node_id()
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        remote = self._ray.remote(num_cpus=0)(_call)
        local, checks = [path for path in paths if not is_remote(path)], []
        for node in self._ray.nodes():
            if node["Alive"] and node["Resources"].get("CPU") and node["NodeID"] != here:
                there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
                check = remote.options(scheduling_strategy=there).remote(_check_node, local)
                checks.append((node["NodeManagerHostname"], check))
        for host, reference in checks:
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
