"""Compiles functions with Numba, which caches them on disk. Numba is loaded only when needed."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
_LOCK_SECONDS = 20


def compiled(function: F) -> F:
    """Makes a kernel of a function. It is compiled, or loaded from the cache, on first use."""
    try:
        kernel = _numba().njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # nowhere to write the cache, as in a read-only container
        return cast(F, _numba().njit(**_OPTIONS)(function))
    lock = Path(kernel.stats.cache_path, f"{function.__module__}.{function.__name__}.lock")
    kernel.compile = _in_turn(lock)(kernel.compile)
    return cast(F, kernel)


def inlined(function: F) -> F:
    """Makes a helper that is compiled into the kernels that call it."""
    return cast(F, _numba().njit(forceinline=True, **_OPTIONS)(function))


def on_demand(function: F) -> F:
    """Like `compiled`, for a module that must import without Numba. It can call no other kernel."""
    kernel = functools.cache(lambda: compiled(function))
    return cast(F, functools.wraps(function)(lambda *arguments: kernel()(*arguments)))


@functools.cache
def _numba() -> Any:
    import filelock  # noqa: F401 (now, and not on a thread, where a fork could leave it locked)
    import numba
    from numba.core.compiler_lock import global_compiler_lock as lock

    if hasattr(os, "register_at_fork"):  # a child forked during a compilation could never compile
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return numba


@contextlib.contextmanager
def _in_turn(path: Path) -> Iterator[None]:
    """Lets one process compile a kernel, while others wait and then find it in the cache."""
    import filelock

    # Numba's lock comes first, since a kernel's callees are compiled while that is held.
    with _numba().core.compiler_lock.global_compiler_lock, contextlib.ExitStack() as held:
        with contextlib.suppress(OSError, NotImplementedError):  # timed out, or no locks here
            held.enter_context(filelock.FileLock(path, timeout=_LOCK_SECONDS))
        yield
