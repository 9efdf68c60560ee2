"""The processes of one training, and the few things that they tell each other."""

import contextlib
import os
import re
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
        """Every rank's value, on the first; nothing on the others."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size if self.first else []
        dist.gather_object(value, values or None)
        return values

    def run_on_first(self, work: Callable[[], T]) -> T:
        """Does the work on the first rank, and gives all its result or its `PrepError`."""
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
    """A name on which the ranks agree, and that no earlier start of theirs has used.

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


def choose_device(name: str, local_rank: int | None = None) -> torch.device:
    # The count comes from the driver, so it includes a GPU that this torch cannot use.
    if name == "cpu" or (name == "auto" and not torch.cuda.device_count()):
        return torch.device("cpu")
    match = re.fullmatch(r"auto|cuda|(?:cuda:)?([0-9]+)", name)
    if not match or (match[1] and local_rank is not None):
        raise PrepError(
            f"--device {name} cannot be used" + (" with several ranks." if match else "."),
            "Give auto, cpu, cuda or one GPU's number. For several GPUs, give --nproc and "
            "choose them with CUDA_VISIBLE_DEVICES.",
        )
    index, count = int(match[1] or local_rank or 0), torch.cuda.device_count()
    if index >= count:
        raise PrepError(
            f"GPU {index} is needed, and torch finds {count} GPUs here.",
            "Start one rank for each GPU, or give --device cpu.",
        )
    return _working(torch.device("cuda", index))


def _working(gpu: torch.device) -> torch.device:
    """Runs one kernel, which fails where the driver or the GPU is too old for this torch."""
    try:
        torch.ones(1, device=gpu).add_(1).item()
    except (RuntimeError, AssertionError) as error:
        raise PrepError(
            f"torch {torch.__version__} cannot use GPU {gpu.index}: {str(error).splitlines()[0]}",
            "Update the driver, or install a torch that is built for this driver and GPU. "
            "To do without the GPU, give --device cpu.",
        ) from error
    return gpu
