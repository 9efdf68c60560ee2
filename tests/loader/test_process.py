"""Threads, memory, forks and exits."""

import gc
import multiprocessing
import signal
import subprocess
import sys
import threading
import tracemalloc

import pytest
import torch

from prep.errors import PrepError
from prep.loader import ShardLoader
from tests.loader.datasets import build, keys_of, plan, shade, train_keys, write
from tests.loader.servers import folder_server
from tests.support import wait_for


def in_forks(*calls):
    """What each call returns or raises, in a forked child of its own."""
    context = multiprocessing.get_context("fork")
    pipes = [context.Pipe(duplex=False) for _ in calls]

    def report(call, pipe):
        try:
            pipe.send(call())
        except Exception as error:
            pipe.send(error)

    children = [
        context.Process(target=report, args=(call, pipe))
        for call, (_, pipe) in zip(calls, pipes, strict=True)
    ]
    for child in children:
        child.start()
    try:
        assert all(pipe.poll(120) for pipe, _ in pipes), "a child hangs"
        return [pipe.recv() for pipe, _ in pipes]
    finally:
        for child in children:
            child.kill()
            child.join()


def test_ranks_come_from_torch_distributed_and_a_loader_made_before_it_stops(tmp_path, monkeypatch):
    build(tmp_path / "data")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")

    def train(rank):
        meeting = f"file://{tmp_path}/meeting"
        early = ShardLoader(tmp_path / "data", 3)
        torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=2)
        with pytest.raises(PrepError, match=f"made as rank 0 of 1, .* rank {rank} of 2"):
            keys_of(early)
        keys = keys_of(ShardLoader(tmp_path / "data", 3))
        torch.distributed.barrier()
        return keys

    assert in_forks(lambda: train(0), lambda: train(1)) == [
        train_keys(0, [0, 1, 2, 6, 7, 8]),
        train_keys(0, [3, 4, 5, 9, 10, 11]),
    ]


def test_parent_and_child_both_finish_an_epoch_forked_in_the_middle(tmp_path):
    build(tmp_path)
    batches = iter(ShardLoader(tmp_path, 2))
    next(batches)
    assert in_forks(lambda: keys_of(batches)) == [train_keys(0, range(2, 12))]
    assert keys_of(batches) == train_keys(0, range(2, 12))


def test_a_forked_child_reads_a_bucket_and_does_not_hang_its_parent(bucket):
    build(bucket, epochs=2)
    loader = ShardLoader(bucket, 2, read_concurrency=1, prefetch=1)
    next(iter(loader))

    inherited, new, closed = in_forks(
        lambda: keys_of(loader), lambda: keys_of(ShardLoader(bucket, 2)), loader.close
    )

    assert (inherited, new, closed) == (train_keys(0, range(2, 12)), train_keys(0, range(12)), None)
    assert keys_of(loader) == train_keys(0, range(2, 12))
    others = torch.utils.data.DataLoader(range(6), num_workers=1, multiprocessing_context="fork")
    pairs = list(zip(others, loader, strict=True))
    assert keys_of(batch for _, batch in pairs) == train_keys(1, range(12))


def test_kept_batches_and_views_of_them_are_never_overwritten(tmp_path):
    build(tmp_path, train_samples=60, shard_size=60)
    keep = [lambda images: images, lambda images: images[0, 1], lambda images: images.numpy()[0]]
    kept = {
        position: keep[position // 4 % 3](batch.images)
        for position, batch in enumerate(ShardLoader(tmp_path, 1, prefetch=1))
        if position % 4 == 0
    }
    assert len(kept) == 15
    assert all((pixels == shade(0, position)).all() for position, pixels in kept.items())


def test_abandoned_epochs_leave_no_threads_and_no_memory(tmp_path):
    build(tmp_path, width=256, height=256, epochs=4, train_samples=24, shard_size=24)
    loader = ShardLoader(tmp_path, 4)
    next(iter(loader))
    threads, batch_bytes = set(threading.enumerate()), 4 * 256 * 256 * 3
    gc.disable()  # memory must come back at once, not whenever cycles are next collected
    tracemalloc.start()
    try:
        for turn in range(40):
            loader.set_epoch(turn % 4)
            next(iter(loader))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert peak < 12 * batch_bytes
    assert set(threading.enumerate()) <= threads


def test_closing_or_dropping_a_waiting_loader_ends_its_threads(tmp_path):
    manifest = plan(tmp_path)
    write(tmp_path, manifest, manifest.epoch_shards("train")[:1])
    before = set(threading.enumerate())
    with ShardLoader(tmp_path, 2) as loader:
        next(iter(loader))
        assert set(threading.enumerate()) - before
    wait_for(lambda: set(threading.enumerate()) <= before)

    assert next(iter(loader)).keys == train_keys(0, [2, 3])
    del loader
    wait_for(lambda: set(threading.enumerate()) <= before)


PROGRAM = """
import signal, sys
from prep.loader import ShardLoader

signal.signal(signal.SIGINT, signal.default_int_handler)
loader = ShardLoader(sys.argv[1], 4)
for batch in loader:
    print(sorted({"ray", "numba", "prep.engine"} & set(sys.modules)), flush=True)
"""


def test_training_imports_no_engine_and_ctrl_c_ends_it_during_a_stuck_read(tmp_path):
    build(tmp_path)
    ended = threading.Event()
    with folder_server(tmp_path, lambda path, _: "00001" in path and ended.wait()) as address:
        program = subprocess.Popen(
            [sys.executable, "-c", PROGRAM, address],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        try:
            assert program.stdout.readline() == "[]\n"
            program.send_signal(signal.SIGINT)
            _, errors = program.communicate(timeout=60)  # the read itself is retried for 90 s
        finally:
            program.kill()
            ended.set()
    assert program.returncode == -signal.SIGINT
    assert errors.rstrip().endswith("KeyboardInterrupt")


def test_a_loop_runs_no_python_from_which_a_ctrl_c_could_not_be_raised(tmp_path):
    """Python swallows an exception in a finalizer, and so any Ctrl-C that arrives during one."""
    build(tmp_path, train_samples=40)
    loader, called = ShardLoader(tmp_path, 1), set()
    batches = iter(loader)
    next(batches)
    gc.collect()
    sys.setprofile(lambda frame, event, _: event == "call" and called.add(frame.f_code))
    try:
        for _ in range(30):
            next(batches)
    finally:
        sys.setprofile(None)
    assert "take" in {code.co_name for code in called}
    assert not [
        code for code in called if "weakref" in code.co_filename or code.co_name == "__del__"
    ]
