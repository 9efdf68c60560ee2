"""Whether prep keeps a GPU busy: the CUDA tests, and `prep bench` for detection and segmentation.

It needs Linux, but no dataset. Each part is a process of its own, so the others survive its
failure. Any other flag goes to `prep bench`.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import peer

MODELS = ["yolo26n.yaml", "yolo26n-seg.yaml"]
_CUDA_TESTS = (
    "tests/loader/test_gpu.py",
    "tests/integrations/ultralytics/test_cuda.py",
    "tests/trainer/train/test_learner.py",
    "tests/trainer/train/test_resuming.py",
)


def cuda_tests_pass() -> bool:
    """True if none failed and some ran: without a GPU they all skip, which proves nothing."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "cuda"]
    result = subprocess.run([*command, *_CUDA_TESTS], stdout=subprocess.PIPE, text=True)
    print(result.stdout, flush=True)
    return result.returncode == 0 and bool(re.search(r"\d+ passed", result.stdout))


def bench_passes(model: str, cores: list[int], flags: list[str]) -> bool:
    print(f"\nOn {len(cores)} cores:", flush=True)
    pinned = ["taskset", "--cpu-list", ",".join(map(str, cores)), sys.executable, "-m", "prep"]
    workers = f"workers={min(len(cores), 8)}"  # Ultralytics counts the machine's, pinned or not
    command = [*pinned, "bench", "--model", model, "--batch", "64", "--set", workers, *flags]
    return subprocess.run(command).returncode == 0


def main() -> None:
    allowed = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--cores", type=int, nargs="+", default=[4, len(allowed)])
    options, flags = parser.parse_known_args()
    failed = [] if cuda_tests_pass() else ["the CUDA tests failed, or all were skipped"]
    with tempfile.TemporaryDirectory() as folder:
        peer.keep_offline(Path(folder))
        for cores in sorted({min(count, len(allowed)) for count in options.cores}):
            for model in options.models:
                if not bench_passes(model, allowed[:cores], flags):
                    failed.append(f"{model} failed on {cores} cores")
    sys.exit("; ".join(failed) or None)


if __name__ == "__main__":
    main()
