"""Kernels are compiled once for an installation."""

import os
import subprocess
import sys

import filelock

from prep.kernels import compiled
from prep.render import warm_up
from tests.shapes import write_source
from tests.support import prep_command


def test_a_run_finds_every_kernel_compiled_and_nothing_is_compiled_twice(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    with warm_up.warming_up() as wait:
        assert wait() == 0
    with warm_up.warming_up() as wait:
        assert wait() is None
    flags = ["--epochs", 1, "--imgsz", 64, "--workers", 0, "--out", tmp_path / "out"]
    source = write_source(tmp_path / "source")
    said = prep_command("run", source, *flags, env={"NUMBA_DEBUG_CACHE": "1"}).stdout
    assert "data loaded" in said
    assert "data saved" not in said


def test_of_processes_that_start_together_only_one_compiles(tmp_path):
    (tmp_path / "kernel.py").write_text(
        "from prep.kernels import compiled\n"
        "@compiled\ndef double(x): return 2 * x\n"
        "print('ready', flush=True), input(), double(1)\n"
    )
    environment = os.environ | {"NUMBA_DEBUG_CACHE": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": environment}
    both = [subprocess.Popen([sys.executable, tmp_path / "kernel.py"], **pipes) for _ in range(2)]
    assert [process.stdout.readline() for process in both] == ["ready\n"] * 2
    for process in both:
        print(file=process.stdin, flush=True)
    said = "".join(process.communicate()[0] for process in both)
    assert (said.count("data saved"), said.count("data loaded")) == (1, 1)


def test_a_thread_never_waits_for_numba_while_it_holds_a_kernels_lock(tmp_path, monkeypatch):
    """The thread that has Numba's lock may need that kernel, as a callee."""
    from numba.core.compiler_lock import global_compiler_lock

    acquire, held_first = filelock.FileLock.acquire, []

    def watched(lock, *arguments, **options):
        held_first.append(global_compiler_lock.is_locked())
        return acquire(lock, *arguments, **options)

    monkeypatch.setattr(filelock.FileLock, "acquire", watched)
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    assert compiled(lambda number: 2 * number)(2) == 4
    assert held_first == [True]
