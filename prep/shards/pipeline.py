"""`webdataset` on any store. Importing this imports torch where it is installed."""

import io
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, unquote

import webdataset

from prep.shards.fetch import fetch_tar
from prep.shards.layout import ShardId


class ShardPipeline(webdataset.WebDataset):  # type: ignore[misc]
    """A webdataset pipeline whose unpickling registers prep's URL scheme in a spawned worker."""

    def __init__(self, url: str, shards: Sequence[ShardId], **options: Any) -> None:
        urls = [f"prep:{quote(url, safe='/:')}#{shard.tar}" for shard in shards]
        # Epochs are already shuffled, and may have fewer shards than a DataLoader has workers.
        super().__init__(urls, **{"shardshuffle": False, "empty_check": False} | options)


def _open_shard(url: str, *_: Any, **__: Any) -> io.BytesIO:
    root, _hash, key = url.removeprefix("prep:").partition("#")
    return io.BytesIO(fetch_tar(unquote(root), key))


webdataset.gopen_schemes["prep"] = _open_shard
