"""Where a dataset came from: its source, its date and the settings that were chosen for it.

None of this is part of the dataset's id, and a dataset that has lost the record still works.
"""

import contextlib
import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import PurePath
from typing import Annotated, Any

from pydantic import Field

from prep.shards.layout import MANIFEST, ORIGIN
from prep.shards.manifest import Manifest
from prep.store import Store
from prep.validation import validated

_YEAR_10000 = 253_402_300_800


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What `prep run` was given. Of a dataset with no record, only the folders are known."""

    sources: list[str]  # as `--src` takes them, with absolute paths
    created: Annotated[float, Field(gt=0, lt=_YEAR_10000)] | None  # by the store's clock
    # The other source options that were given, by their names in `prep.run`; None if unknown.
    source_options: dict[str, Any] | None = None
    # The recipe's settings as they were asked for, where the manifest's may differ.
    settings: dict[str, Any] = field(default_factory=dict)
    # Where the source's relative paths started from, such as a YAML's `path: data`.
    working_folders: list[str] = field(default_factory=list)


def write_origin(store: Store, manifest: Manifest, origin: Origin) -> None:
    body = {"dataset_id": manifest.dataset_id} | asdict(origin)
    # Escaped, because a path need not be UTF-8.
    store.write(ORIGIN, json.dumps(body, indent=1).encode())


def read_origin(store: Store, manifest: Manifest) -> Origin:
    """Returns the dataset's record, or else what its manifest tells."""
    with contextlib.suppress(ValueError, RecursionError):
        body = json.loads(store.read_if_present(ORIGIN) or b"")
        origin = validated(Origin, body)
        if body.get("dataset_id") == manifest.dataset_id:
            # Version 0.2.0 recorded no working folder, but it can only have led to the images.
            above = (str(up) for root in manifest.sources for up in PurePath(root).parents)
            folders = origin.working_folders or list(filter(os.path.isabs, above))
            return replace(origin, working_folders=folders)
    entry = store.stat(MANIFEST)
    return Origin(
        sources=manifest.sources,
        created=(entry and entry.modified) or None,  # a plain HTTP server may give no date
        settings={"close_mosaic": close_mosaic(manifest)},
    )


def as_flags(source_options: Mapping[str, Any]) -> list[str]:
    """Returns source options as the words of a command line."""
    words = []
    for name, value in source_options.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif isinstance(value, list) and all(isinstance(item, int | float) for item in value):
            words += f"--{flag}", ",".join(map(str, value))
        else:  # a list of names or of pairs repeats the flag
            for item in value if isinstance(value, list) else [value]:
                words += f"--{flag}", "=".join(map(str, item if isinstance(item, list) else [item]))
    return words


def close_mosaic(manifest: Manifest) -> int:
    """Returns how many epochs end a training without mosaic. Stored epochs keep only the first."""
    if manifest.mosaic_until is None:
        return int(manifest.settings.get("close_mosaic", 0))
    return manifest.epochs - manifest.mosaic_until
