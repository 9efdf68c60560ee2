"""The process group of a distributed training, and its collective operations."""

import contextlib
import os
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch import distributed as dist
from torch.distributed import PrefixStore, Store  # type: ignore[attr-defined]
from torch.distributed.rendezvous import rendezvous as meet

from prep.errors import PrepError
from trainer.device import choose_device
from trainer.train.stopping import LostRankError

T = TypeVar("T")

_PATIENCE = 1800.0  # seconds, on top of any wait for data: the first rank scores and saves alone


@dataclass(frozen=True)
class Ranks:
    """This process's rank, and the collectives. All ranks must call them, in the same order."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def first(self) -> bool:
        return self.rank == 0

    def all_reduce(self, values: Tensor) -> None:
        if self.size > 1:
            dist.all_reduce(values)

    def broadcast(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            dist.broadcast(tensor, 0)

    def all_gather(self, numbers: Sequence[float]) -> list[list[float]]:
        """Returns every rank's value of each number. It runs on CPUs, so no GPU is awaited."""
        table = torch.zeros(len(numbers), self.size, dtype=torch.float64)
        table[:, self.rank] = torch.tensor(numbers, dtype=torch.float64)
        self.all_reduce(table)
        return table.tolist()

    def gather(self, value: T) -> list[T]:
        """Collects every rank's value on the first rank. The others get an empty list."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size if self.first else []
        dist.gather_object(value, values or None)
        return values

    def run_on_first(self, work: Callable[[], T]) -> T:
        """Runs `work` on the first rank, and broadcasts its result or its `PrepError`."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.first:
            try:
                outcome[0] = work()
            except PrepError as error:
                outcome[0] = error
        dist.broadcast_object_list(outcome, 0)
        if isinstance(outcome[0], PrepError):
            raise outcome[0]
        return cast(T, outcome[0])


@contextlib.contextmanager
def join_ranks(device_name: str, timeout: float, rendezvous: str = "env://") -> Iterator[Ranks]:
    """Joins the process group that torchrun's environment variables describe, if there is one."""
    size = int(os.environ.get("WORLD_SIZE", "1"))
    device = choose_device(
        device_name, int(os.environ.get("LOCAL_RANK", "0")) if size > 1 else None
    )
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if size == 1:
        yield Ranks(device)
        return
    try:
        with _process_group(device, size, min(timeout, 1e6) + _PATIENCE, rendezvous):
            yield Ranks(device, dist.get_rank(), size)
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and "gloo" not in str(error):
            raise
        raise LostRankError(
            f"Another rank has stopped answering ({str(error).splitlines()[0]}).",
            "See its own error, then go on with --resume.",
        ) from error


@contextlib.contextmanager
def _process_group(device: torch.device, size: int, seconds: float, url: str) -> Iterator[None]:
    timeout = timedelta(seconds=seconds)
    needed = ("RANK", "MASTER_ADDR", "MASTER_PORT") if url == "env://" else ()
    if missing := [name for name in needed if not os.environ.get(name)]:
        raise PrepError(
            f"WORLD_SIZE is {size}, but the environment has no {', '.join(missing)}.",
            "Start the ranks with `torchrun --no-python`, or unset WORLD_SIZE.",
        )
    store, rank, _ = next(meet(url, int(os.environ["RANK"]), size, timeout=timeout))
    store.set_timeout(timeout)
    dist.init_process_group(
        "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo",
        store=PrefixStore(_fresh_prefix(store, rank, size, seconds), store),
        rank=rank,
        world_size=size,
        timeout=timeout,
    )
    leave: Callable[[], None] = dist.destroy_process_group
    try:
        yield
    except BaseException:
        if device.type == "cuda":
            # NCCL's orderly end waits for the other ranks. If this one failed alone, as when its
            # memory runs out, they are waiting for it, and its error would never be shown.
            leave = dist.distributed_c10d._abort_process_group
        raise
    finally:
        leave()


def _fresh_prefix(store: Store, rank: int, size: int, seconds: float) -> str:
    """Agrees on a key prefix for the store that no earlier start of these ranks has used.

    torchrun keeps its store when it restarts the ranks, with their old addresses in it, and its
    count of restarts differs between nodes. So each rank asks the first, under a random name.
    """
    own = secrets.token_hex(8)
    if rank:
        store.set(f"prep/asks/{rank}", own)
        prefix: str = store.get(f"prep/answer/{own}").decode()
        store.set(f"{prefix}/heard/{rank}", "")
        return prefix
    deadline = time.monotonic() + seconds
    for other in range(1, size):
        while not store.check([f"{own}/heard/{other}"]):
            if time.monotonic() > deadline:
                raise dist.DistStoreError(f"rank {other} did not start")
            store.set(f"prep/answer/{store.get(f'prep/asks/{other}').decode()}", own)
            time.sleep(0.01)
    return own
