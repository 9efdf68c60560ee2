"""The sources that need no files of the user's, `demo` and `coco128`, and where they are kept."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return platformdirs.user_cache_path("mosaic-prep", appauthor=False)


def data_folder() -> Path:
    return Path(os.environ.get("PREP_DATA_DIR") or cache_folder()).expanduser().absolute()


def is_filled(folder: Path) -> bool:
    return folder.is_dir() and any(folder.iterdir())


@contextlib.contextmanager
def atomic_folder(target: Path) -> Iterator[Path]:
    """Yields a hidden folder to fill, and renames it to `target` unless that exists by then."""
    draft = target.with_name(f".{target.name}.{secrets.token_hex(6)}")
    draft.mkdir(parents=True)
    try:
        yield draft
        try:
            draft.rename(target)
        except OSError:
            if not is_filled(target):
                raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
