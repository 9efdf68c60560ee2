"""`prep serve` on a running dataset of 100,000 shards: latency, freshness, requests and memory.

    python -m benchmarks.service [--store folder|minio] [--epochs 400] [--shards-per-epoch 250]

Clients ask for the dataset's status without a pause, each on its own connection, while a writer
adds shards. It fails if a target is missed.
"""

import argparse
import asyncio
import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks.service_data import (
    BUCKET,
    add_shard,
    free_port,
    minio,
    stand_in_manifest,
    wait_for_port,
    write_stand_ins,
)
from prep.shards.layout import ShardId
from prep.shards.manifest import Manifest
from prep.status.heartbeat import Heartbeat, write_heartbeat
from prep.status.state import read_status
from prep.store import Store, open_store

CLIENTS = 32
UNWRITTEN_EPOCHS = 4  # a run renders this many at a time
_REQUEST = b"GET /v1/datasets/big HTTP/1.1\r\nHost: localhost\r\n\r\n"
_REQUEST_LINE = re.compile(rb"(?:GET|HEAD) \S+ HTTP/1\.1\r\n")


@dataclass
class Phase:
    latencies: list[float] = field(default_factory=list)
    delays: list[float] = field(default_factory=list)  # from a shard's write to its being counted
    shards_done: int = 0
    store_requests_per_second: float = 0.0
    seconds: float = 0.0


class CountingProxy:
    """Stands between the service and MinIO. It has a thread, to keep out of the clients' loop."""

    def __init__(self, upstream: int) -> None:
        self.port, self.requests, self._upstream = free_port(), 0, upstream
        threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True).start()

    async def _serve(self) -> None:
        await (await asyncio.start_server(self._join, "127.0.0.1", self.port)).serve_forever()

    async def _join(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        answers, requests = await asyncio.open_connection("127.0.0.1", self._upstream)
        await asyncio.gather(self._copy(reader, requests), self._copy(answers, writer))

    async def _copy(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError), contextlib.closing(sink):
            while data := await source.read(1 << 16):
                self.requests += bool(_REQUEST_LINE.match(data))
                sink.write(data)


async def statuses(port: int) -> AsyncIterator[tuple[float, bytes]]:
    """Each request's latency and body."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with contextlib.closing(writer):
        while True:
            start = time.perf_counter()
            writer.write(_REQUEST)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(head.split(b"content-length: ")[1].split()[0]))
            if not head.startswith(b"HTTP/1.1 200"):
                raise SystemExit(f"The service answered {body.decode()}")
            yield time.perf_counter() - start, body


async def run_phase(
    port: int, clients: int, seconds: float, store: Store, unwritten: Iterator[ShardId]
) -> Phase:
    phase = Phase()

    async def client() -> None:
        async for latency, body in statuses(port):
            phase.latencies.append(latency)
            phase.shards_done = int(body.split(b'"shards_done":')[1].split(b",")[0])

    async def writer() -> None:
        while not phase.shards_done:
            await asyncio.sleep(0.01)
        while time.perf_counter() < start + seconds:
            before = phase.shards_done
            await asyncio.to_thread(write_heartbeat, store, Heartbeat(samples_per_second=1000))
            await asyncio.to_thread(add_shard, store, next(unwritten))
            written = time.perf_counter()
            while phase.shards_done == before and time.perf_counter() < written + 60:
                await asyncio.sleep(0.01)
            phase.delays.append(time.perf_counter() - written)

    start = time.perf_counter()
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(client()) for _ in range(clients)]
        await writer()
        for task in tasks:
            task.cancel()
    phase.seconds = time.perf_counter() - start
    return phase


async def one_status(port: int) -> tuple[float, int]:
    async with contextlib.aclosing(statuses(port)) as answers:  # type: ignore[type-var]
        latency, body = await anext(answers)
    return latency, json.loads(body)["shards_done"]


def measure(root: str, manifest: Manifest, proxy: CountingProxy | None, seconds: float) -> bool:
    store, port = open_store(f"{root}/big"), free_port()
    last_epochs = range(manifest.epochs - UNWRITTEN_EPOCHS, manifest.epochs)
    numbers = range(manifest.partition("train").shards)
    unwritten = (ShardId("train", epoch, number) for number in numbers for epoch in last_epochs)
    start = time.perf_counter()
    expected = read_status(store, manifest).shards_done
    print(f"{expected:,} shards; one whole listing takes {time.perf_counter() - start:.1f} s")

    environment = {name: value for name, value in os.environ.items() if name != "PREP_TOKEN"}
    if proxy:
        environment["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{proxy.port}"
    command = [sys.executable, "-m", "prep", "serve", root, "--port", str(port)]
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as service:
        try:
            wait_for_port(port, service)
            cold, counted = asyncio.run(one_status(port))
            print(f"first answer: {cold:.1f} s")
            phases = {}
            for clients in (1, CLIENTS):
                before = proxy.requests if proxy else 0
                phase = asyncio.run(run_phase(port, clients, seconds, store, unwritten))
                if proxy:
                    phase.store_requests_per_second = (proxy.requests - before) / phase.seconds
                phases[clients] = phase
            megabytes = peak_bytes(service.pid) / 1e6
        finally:
            service.kill()
    return report(phases, megabytes, agrees=counted == expected)


def peak_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status")
    peak = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return 1024 * int(peak[1]) if peak else int(psutil.Process(pid).memory_info().rss)


def report(phases: dict[int, Phase], megabytes: float, *, agrees: bool) -> bool:
    p95 = {n: 1000 * statistics.quantiles(phase.latencies, n=20)[-1] for n, phase in phases.items()}
    for clients, phase in phases.items():
        requests = phase.store_requests_per_second
        print(
            f"{clients:2} clients: {len(phase.latencies) / phase.seconds:,.0f} answers/s, "
            f"p50 {1000 * statistics.median(phase.latencies):.1f} ms, p95 {p95[clients]:.1f} ms; "
            f"slowest of {len(phase.delays)} new shards seen after {max(phase.delays):.1f} s"
            + (f"; {requests:.1f} store requests/s" if requests else "")
        )
    print(f"peak memory: {megabytes:.0f} MB")
    alone, crowd = (phases[clients].store_requests_per_second for clients in (1, CLIENTS))
    targets = {
        "the count agrees with `prep status`": agrees,
        "p95 is under 50 ms": p95[CLIENTS] < 50,
        "a new shard shows within 5 s": all(max(phase.delays) < 5 for phase in phases.values()),
        "memory is under 500 MB": megabytes < 500,
    }
    if alone:
        targets["store requests do not grow with clients"] = crowd < 1.25 * alone
    for target, met in targets.items():
        print("met:   " if met else "MISSED:", target)
    return all(targets.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=("folder", "minio"), default="minio")
    parser.add_argument("--epochs", type=int, default=400, help="that are written beforehand")
    parser.add_argument("--shards-per-epoch", type=int, default=250)
    parser.add_argument("--seconds", type=float, default=20, help="for each number of clients")
    arguments = parser.parse_args()
    manifest = stand_in_manifest(arguments.epochs + UNWRITTEN_EPOCHS, arguments.shards_per_epoch)
    Path(".benchmarks").mkdir(exist_ok=True)
    with contextlib.ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=".benchmarks"))).resolve()
        root, on_disk, proxy = str(work), work, None
        if arguments.store == "minio":
            proxy = CountingProxy(stack.enter_context(minio(work)))
            root, on_disk = f"s3://{BUCKET}", work / "minio" / BUCKET
        write_stand_ins(f"{root}/big", on_disk / "big", manifest, range(arguments.epochs))
        met = measure(root, manifest, proxy, arguments.seconds)
    sys.exit(not met)


if __name__ == "__main__":
    main()
