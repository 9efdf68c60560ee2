"""`prep serve` on a folder of 1,000 datasets: the CPU time of one list call and one `/metrics`.

    python -m benchmarks.service_root [--datasets 1000] [--epochs 3] [--shards-per-epoch 4]

It also gives the share of a core that an open page costs. It fails if the target is missed.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psutil

from benchmarks.service_data import free_port, stand_in_manifest, wait_for_port, write_stand_ins
from prep.shards.manifest import Manifest
from prep.status.trainers import TrainerReport, write_trainer_report
from prep.store import open_store

TARGET_CPU_SECONDS = 2
PAGE_POLL_SECONDS = 2
PAGE_POLLS = 15


def write_datasets(root: Path, manifest: Manifest, count: int) -> None:
    """Writes one complete dataset with a finished trainer, and links the others to it."""
    first = root / "dataset-0"
    write_stand_ins(str(first), first, manifest, range(manifest.epochs))
    report = TrainerReport(
        name="train",
        state="finished",
        epoch=manifest.epochs,
        epochs=manifest.epochs,
        samples=0,
        world_size=1,
        samples_per_second=0,
        waiting_share=0,
    )
    write_trainer_report(open_store(first), report)
    for number in range(1, count):
        shutil.copytree(first, root / f"dataset-{number}", copy_function=os.link)


def measure(root: Path, count: int) -> bool:
    port = free_port()
    environment = {name: value for name, value in os.environ.items() if name != "PREP_TOKEN"}
    command = [sys.executable, "-m", "prep", "serve", str(root), "--port", str(port)]
    with (
        subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as service,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False) as client,
    ):

        def cpu_seconds() -> float:
            return float(sum(psutil.Process(service.pid).cpu_times()[:2]))

        try:
            wait_for_port(port, service)
            client.get("/healthz")
            start = cpu_seconds()
            listed = client.get("/v1/datasets").json()["datasets"]
            series = client.get("/metrics").text.count("\nprep_trainer_epoch{")
            both = cpu_seconds() - start
            start, began = cpu_seconds(), time.monotonic()
            for _ in range(PAGE_POLLS):
                time.sleep(PAGE_POLL_SECONDS)
                client.get("/v1/datasets")
            share = (cpu_seconds() - start) / (time.monotonic() - began)
        finally:
            service.kill()
    complete = sum(dataset["state"] == "complete" for dataset in listed)
    print(f"{complete:,} complete datasets listed, and {series:,} trainers in the metrics")
    print(f"the first list call and the first /metrics: {both:.2f} CPU seconds")
    print(f"an open page: {share:.0%} of a core")
    return complete == series == count and both < TARGET_CPU_SECONDS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=1000)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--shards-per-epoch", type=int, default=4)
    arguments = parser.parse_args()
    manifest = stand_in_manifest(arguments.epochs, arguments.shards_per_epoch)
    with tempfile.TemporaryDirectory() as work:
        write_datasets(Path(work), manifest, arguments.datasets)
        sys.exit(not measure(Path(work), arguments.datasets))


if __name__ == "__main__":
    main()
