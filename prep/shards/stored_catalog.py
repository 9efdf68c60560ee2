"""The catalog and its report, kept under the catalog's id so that concurrent runs cannot mix."""

import contextlib
import json
import zipfile
from dataclasses import dataclass
from typing import Any

from prep.catalog import Catalog, ImageTable
from prep.errors import DamagedError, NotFoundError, redact
from prep.shards.manifest import Manifest
from prep.store import Store
from prep.tiling import Tiling
from prep.validation import validated


@dataclass(frozen=True)
class _Description:
    """The fields of a `Catalog` that catalog.json holds."""

    names: tuple[str, ...]
    kpt_shape: tuple[int, int] | None = None
    flip_idx: tuple[int, ...] | None = None
    category_ids: tuple[Any, ...] | None = None  # as the COCO file wrote them, which may be 1.0
    tiling: Tiling | None = None


def write_catalog(store: Store, catalog: Catalog, catalog_id: str, report: dict[str, Any]) -> None:
    folder = store.child(f"catalog/{catalog_id}")
    description = catalog.schema()
    if catalog.tiling and catalog.val_frames is not None:
        description["tiling"] = catalog.tiling.to_json()
        folder.write("val-frames.npz", catalog.val_frames.to_bytes())
    folder.write("train.npz", catalog.train.to_bytes())
    folder.write("val.npz", catalog.val.to_bytes())
    folder.write("report.json", json.dumps(report).encode())
    folder.write("catalog.json", json.dumps(description).encode())


def read_catalog(store: Store, manifest: Manifest, roots: tuple[str, ...] = ()) -> Catalog:
    """Reads the stored catalog. Its images are under `roots`, or where they were scanned."""
    folder = store.child(f"catalog/{manifest.catalog_id}")
    try:
        described = validated(_Description, json.loads(folder.read("catalog.json")))
        frames = ImageTable.from_bytes(folder.read("val-frames.npz")) if described.tiling else None
        catalog = Catalog(
            roots=roots or tuple(manifest.sources),
            train=ImageTable.from_bytes(folder.read("train.npz")),
            val=ImageTable.from_bytes(folder.read("val.npz")),
            val_frames=frames,
            **vars(described),
        )
        if catalog.digest() != manifest.catalog_id:
            raise ValueError("its contents do not match its id")
    except (NotFoundError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise DamagedError(
            f"The catalog in {folder.url} is damaged ({error}).",
            "Run the same `prep run` command without --frozen to scan the source again.",
        ) from error
    return catalog


def read_report(store: Store, manifest: Manifest) -> dict[str, Any]:
    """Reads the scan's report, as `prep check --json` prints it."""
    key = f"catalog/{manifest.catalog_id}/report.json"
    try:
        report = dict(json.loads(store.read(key)))
        for problem in report["problems"]:  # versions before 0.3.0 stored URLs whole
            problem["message"] = redact(problem["message"])
        return report
    except (ValueError, TypeError, KeyError) as error:
        raise DamagedError(
            f"{store.locate(key)} is damaged ({error}).", "Run the same `prep run` command again."
        ) from error


def read_pixel_range(store: Store, manifest: Manifest) -> list[float] | None:
    """The values that became black and white. Before 0.3.0, only the report recorded them."""
    if not manifest.pixel_range and manifest.shrink == "area":
        with contextlib.suppress(NotFoundError):  # shards may be copied without their catalog
            return read_report(store, manifest).get("pixel_range")
    return manifest.pixel_range
