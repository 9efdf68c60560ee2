"""Runs `prep run` as a process that a test can watch and harm."""

import contextlib
import os
import subprocess

import psutil

from tests.support import PREP, wait_for

FLAGS = ["--imgsz", "64", "--shard-size", "5"]
HUNG_SECONDS = 900  # only ends a test that would never end; no machine is so slow


def run_arguments(source, out, epochs, *more):
    return ["run", *map(str, ["--src", source, "--out", out, "--epochs", epochs, *FLAGS, *more])]


@contextlib.contextmanager
def started(arguments, env=None):
    """In a process group of its own, as a shell would start it."""
    process = subprocess.Popen(
        [PREP, *arguments],
        env=os.environ | (env or {}),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        if process.poll() is None:
            for child in descendants(process):
                with contextlib.suppress(psutil.Error):
                    child.kill()
            process.kill()
        process.wait()
        process.stderr.close()


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def shards_in(out):
    return len(list(out.glob("train/*/shard-*.index.json")))


def await_shards(process, out, count):
    wait_for(lambda: shards_in(out) >= count or process.poll() is not None, HUNG_SECONDS)
    assert process.poll() is None, process.stderr.read()
