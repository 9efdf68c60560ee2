"""Reads one whole tar, checked, from any process: also from a forked DataLoader worker."""

import subprocess
import sys

from prep.errors import ForkedError, NotFoundError, PrepError, StoreError
from prep.shards.index import read_index
from prep.shards.layout import parse_shard_file
from prep.shards.manifest import read_manifest
from prep.shards.reader import not_there_yet
from prep.store import open_store


def fetch_tar(url: str, key: str) -> bytes:
    try:
        return _read_checked(url, key)
    except ForkedError:
        command = [sys.executable, "-P", "-m", "prep.shards.fetch", url, key]
        helper = subprocess.run(command, capture_output=True, check=False)
        if helper.returncode:
            raise StoreError(helper.stderr.decode(errors="replace")) from None
        return helper.stdout


def _read_checked(url: str, key: str) -> bytes:
    # A tar reader takes a cut at a header for the end, and would give a shorter epoch.
    store, parsed = open_store(url), parse_shard_file(key)
    assert parsed
    manifest = read_manifest(store)
    try:
        index = read_index(store, manifest, parsed[0])
        data = store.read(key)
    except NotFoundError as error:
        raise not_there_yet(store, parsed[0]) from error
    for _ in index.checked(memoryview(data), 0, len(index.samples), store.locate(key)):
        pass
    return data


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(_read_checked(*sys.argv[1:]))
    except PrepError as error:
        sys.exit(str(error))
