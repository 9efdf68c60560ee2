"""Starts a training in this process, or as several ranks on this machine.

The ranks meet through a file and talk over loopback, so `--nproc` opens no port to the network,
and a failure comes back as one message rather than one traceback for each rank.
"""

import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from prep.errors import PrepError
from trainer.train.options import TrainOptions
from trainer.train.stopping import LostRankError, handling_signals

_GRACE_SECONDS = 30.0


def launch(options: TrainOptions, processes: int) -> None:
    if processes == 1:
        from trainer.train.loop import train

        return train(options)
    if "WORLD_SIZE" in os.environ:
        raise PrepError(
            "--nproc cannot be used under torchrun (WORLD_SIZE is set).",
            "Leave it out, and give torchrun --nproc-per-node.",
        )
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory(prefix="prep-train-") as folder:
        rendezvous = f"file://{Path(folder, 'ranks')}"
        pipes = [context.Pipe(duplex=False) for _ in range(processes)]
        ranks: list[BaseProcess] = [
            context.Process(target=_run_rank, args=(options, rank, processes, rendezvous, sender))
            for rank, (_, sender) in enumerate(pipes)
        ]
        for process in ranks:
            process.start()
        with handling_signals(lambda _: _terminate(ranks)):
            failed = _join(ranks)
    if failed is not None:
        errors = [receiver.recv() for receiver, _ in pipes if receiver.poll()]
        causes = [error for error in errors if not isinstance(error, LostRankError)]
        raise (causes or [_ended(failed, ranks[failed].exitcode or 0)])[0]
    return None


def _join(ranks: list[BaseProcess]) -> int | None:
    """Waits for all; once one fails, ends the rest, and returns that one's number."""
    running = {process.sentinel: rank for rank, process in enumerate(ranks)}
    while running:
        rank = running.pop(wait(list(running))[0])  # type: ignore[arg-type]
        ranks[rank].join()
        if ranks[rank].exitcode:
            _terminate(ranks)
            for process in ranks:
                process.join(_GRACE_SECONDS)
                process.kill()
            return rank
    return None


def _terminate(ranks: list[BaseProcess]) -> None:
    for process in ranks:
        process.terminate()


def _ended(rank: int, code: int) -> PrepError:
    cause = signal.Signals(-code).name if code < 0 else None  # by name: Windows has no SIGKILL
    how = f"was ended by {cause}" if cause else f"exited with {code}"
    hint = "If memory ran out, raise --accumulate. " if cause == "SIGKILL" else ""
    return PrepError(f"Rank {rank} {how}.", f"{hint}Go on with --resume.")


def _run_rank(
    options: TrainOptions, rank: int, size: int, rendezvous: str, errors: Connection
) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    os.environ.update(WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size))
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // size)))
    if sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    from trainer.train.loop import train

    try:
        train(options, rendezvous)
    except PrepError as error:
        errors.send(error)
        sys.exit(1)


def _stop_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
