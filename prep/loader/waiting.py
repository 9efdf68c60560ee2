"""Waits for a manifest or a shard that a run has yet to write, with warnings and a time-out."""

import math
import os
import time
from collections.abc import Callable

from prep.errors import NotFoundError, StoreError
from prep.events import log
from prep.shards.layout import ShardId, is_own_file
from prep.shards.manifest import Manifest, read_manifest
from prep.status.heartbeat import read_failure, read_heartbeat
from prep.store import Store, is_remote

UNPROMISING_SECONDS = 30.0  # for a local folder in which nothing suggests a run
_QUIET_SECONDS = 1.0
_REMINDER_SECONDS = 60.0


def await_manifest(store: Store, timeout: float) -> Manifest:
    """Reads a dataset's manifest, polling for up to `timeout` seconds while it is absent."""
    started, next_notice = time.monotonic(), 0.0
    while True:
        try:
            return read_manifest(store)
        except NotFoundError as error:
            if store.url.endswith((".yaml", ".yml")) or os.path.isfile(store.url):
                raise NotFoundError(
                    f"{store.url} is not a dataset of shards.",
                    "Give it to `prep run --src`, and then give the folder or URL that it writes.",
                ) from None
            waited = time.monotonic() - started
            limit = timeout if _may_become_dataset(store) else min(timeout, UNPROMISING_SECONDS)
            if waited >= limit:
                hint = "To wait longer for a run that is starting, create its empty folder first."
                fix = f"{error.fix} {hint}" if limit < timeout else error.fix
                raise NotFoundError(error.cause, fix) from None
        if waited >= next_notice:
            log.warning("There is no dataset at %s yet. %s", store.url, _waiting(limit - waited))
            next_notice = waited + _REMINDER_SECONDS
        time.sleep(min(0.05 + waited / 4, 1.0))


class ShardWait:
    """The caller's wait for one batch. Time spent prefetching does not count against it."""

    def __init__(
        self,
        store: Store,
        manifest: Manifest,
        timeout: float,
        on_wait: Callable[[int], None] | None,
    ) -> None:
        self._store, self._timeout, self._on_wait = store, timeout, on_wait
        self._ahead = manifest.ahead
        self._started = time.monotonic()
        self._next_notice = _QUIET_SECONDS

    def still_missing(self, shard: ShardId, epoch: int) -> None:
        if self._on_wait:
            self._on_wait(epoch)
        waited, place = time.monotonic() - self._started, self._store.locate(shard.tar)
        if waited >= self._timeout:
            news, fix = _producer_news(self._store, self._ahead)
            raise NotFoundError(f"{place} did not appear within {self._timeout:g} s: {news}.", fix)
        if waited >= self._next_notice:
            news, _ = _producer_news(self._store, self._ahead)
            log.warning(
                "%s is not there yet: %s. %s", place, news, _waiting(self._timeout - waited)
            )
            self._next_notice = waited + _REMINDER_SECONDS


def _waiting(seconds: float) -> str:
    return "Waiting for it." if math.isinf(seconds) else f"Waiting up to {seconds:.0f} s for it."


def _may_become_dataset(store: Store) -> bool:
    """False for a local path that looks mistyped: it is absent, or holds others' files."""
    if is_remote(store.url):
        return True
    folders, files = store.children()
    if folders or files:
        return bool({"status", "catalog"} & {*folders}) or any(is_own_file(f.key) for f in files)
    return os.path.isdir(store.url)


def _producer_news(store: Store, ahead: int | None) -> tuple[str, str]:
    """Describes the run that should write the shard, and gives a fix."""
    rerun = "Start the same `prep run` command again, then resume."
    try:
        heartbeat, failure = read_heartbeat(store), read_failure(store)
    except StoreError:
        return "the state of its run cannot be read", rerun
    if failure and not (heartbeat and heartbeat.time > failure.time):
        return f"its run failed ({failure.cause.rstrip('.')})", rerun
    if heartbeat and heartbeat.is_fresh(time.time()):
        news, fix = "its run is still working", "Give that run more workers, or raise the time-out."
        if ahead is not None:
            news += f", but only as far as --ahead {ahead} past the trainers that report to it"
            fix += " A bare ShardLoader does not report: for one, run without --ahead."
        return news, fix
    return "no run is writing to the dataset", rerun
