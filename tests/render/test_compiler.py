"""Compiling ahead, in a process of its own."""

from prep.render import compiler
from tests.shapes import write_source
from tests.support import prep_command


def test_a_run_finds_every_kernel_compiled_and_nothing_is_compiled_twice(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    with compiler.warming_up() as wait:
        assert wait() == 0
    with compiler.warming_up() as wait:
        assert wait() is None
    flags = ["--epochs", 1, "--imgsz", 64, "--workers", 0, "--out", tmp_path / "out"]
    source = write_source(tmp_path / "source")
    said = prep_command("run", source, *flags, env={"NUMBA_DEBUG_CACHE": "1"}).stdout
    assert "data loaded" in said
    assert "data saved" not in said
