"""`webdataset` on any store. Importing this imports torch where it is installed."""

import io
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, unquote

import webdataset

from prep.errors import NotFoundError
from prep.shards.index import read_shard
from prep.shards.layout import ShardId, parse_shard_file
from prep.shards.manifest import read_manifest
from prep.shards.reader import not_there_yet
from prep.store import open_store


class ShardPipeline(webdataset.WebDataset):  # type: ignore[misc]
    """A webdataset pipeline whose unpickling registers prep's URL scheme in a spawned worker."""

    def __init__(self, url: str, shards: Sequence[ShardId], **options: Any) -> None:
        urls = [f"prep:{quote(url, safe='/:')}#{shard.tar}" for shard in shards]
        # Epochs are already shuffled, and may have fewer shards than a DataLoader has workers.
        super().__init__(urls, **{"shardshuffle": False, "empty_check": False} | options)


def _open_shard(url: str, *_: Any, **__: Any) -> io.BytesIO:
    root, _hash, key = url.removeprefix("prep:").partition("#")
    store, parsed = open_store(unquote(root)), parse_shard_file(key)
    assert parsed
    manifest = read_manifest(store)
    try:  # checked, as a tar reader takes a cut at a header for the end of the file
        return io.BytesIO(read_shard(store, manifest, parsed[0])[1])
    except NotFoundError as error:
        raise not_there_yet(store, parsed[0]) from error


webdataset.gopen_schemes["prep"] = _open_shard
