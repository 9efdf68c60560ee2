"""Caches what a scan learnt about image files, so that a rerun reads only those that changed."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.images import ImageInfo, Pixels, ValueSpan
from prep.images.fingerprint import SIDE
from prep.version import __version__

_ROW = np.dtype(
    [
        ("version", "<u8"),
        ("width", "<i4"),
        ("height", "<i4"),
        ("orientation", "u1"),
        ("lacks_end_marker", "?"),
        ("lost_fraction", "<f8"),
        ("low", "<f8"),  # of `ImageInfo.span`; NaN where there is none
        ("high", "<f8"),
        ("is_float", "?"),
        ("fingerprint", f"V{SIDE * SIDE}"),
        ("digest", "S32"),
    ]
)

# An image's facts and digest, or why it cannot be read.
ProbeResult = tuple[ImageInfo, str] | str


@dataclass(frozen=True, eq=False)
class ScanCache:
    """Each image's probe result by its version, which hashes its place, size and stamp."""

    rows: NDArray[Any]  # one `_ROW` for each readable image, sorted
    errors: dict[int, str]

    @staticmethod
    def of(probed: dict[int, ProbeResult]) -> "ScanCache":
        rows, errors = [], {}
        for version, result in sorted(probed.items()):
            if isinstance(result, str):
                errors[version] = result
            else:
                info, digest = result
                facts = info.width, info.height, info.orientation, info.lacks_end_marker
                span = info.span or (math.nan, math.nan, False)
                rows.append((version, *facts, info.lost_fraction, *span, info.fingerprint, digest))
        return ScanCache(np.array(rows, _ROW), errors)

    @staticmethod
    def join(caches: list["ScanCache"]) -> "ScanCache":
        rows = np.concatenate([np.zeros(0, _ROW), *(cache.rows for cache in caches)])
        errors = sorted(pair for cache in caches for pair in cache.errors.items())
        return ScanCache(rows[np.unique(rows["version"], return_index=True)[1]], dict(errors))

    def lookup(self, versions: Sequence[int]) -> dict[int, ProbeResult]:
        """Returns the cached probe results of these file versions."""
        known: dict[int, ProbeResult] = {v: self.errors[v] for v in versions if v in self.errors}
        if len(self.rows):
            wanted = np.array(versions, np.uint64)
            rows = self.rows[self._versions.searchsorted(wanted).clip(max=len(self.rows) - 1)]
            for row in rows[rows["version"] == wanted].tolist():
                version, *facts, low, high, is_float, fingerprint, digest = row
                span = None if math.isnan(low) else ValueSpan(low, high, is_float)
                info = ImageInfo(*facts, span=span, fingerprint=fingerprint)  # type: ignore[misc]
                known[version] = info, digest.decode()
        return known

    def thumbnails(self, digests: NDArray[np.bytes_]) -> Pixels:
        """Returns the N×SIDE×SIDE fingerprints of the files that have these digests."""
        order = self.rows["digest"].argsort()
        rows = order[self.rows["digest"][order].searchsorted(digests)]
        return self.rows["fingerprint"][rows].view(np.uint8).reshape(-1, SIDE, SIDE)

    @cached_property
    def _versions(self) -> NDArray[np.uint64]:
        """The versions as a contiguous array, or NumPy would copy them for every search."""
        return np.ascontiguousarray(self.rows["version"])

    def to_bytes(self) -> bytes:
        archive = io.BytesIO()
        np.savez(
            archive,
            prep=np.array(__version__),
            rows=self.rows,
            unreadable=np.array(list(self.errors), np.uint64),
            errors=np.array(list(self.errors.values()), np.str_),
        )
        return archive.getvalue()

    @staticmethod
    def from_bytes(data: bytes | None) -> "ScanCache":
        """Loads a cache; empty if it is damaged, or from a prep that may judge files otherwise."""
        try:
            with np.load(io.BytesIO(data or b""), allow_pickle=False) as arrays:
                if arrays["prep"] == __version__ and arrays["rows"].dtype == _ROW:
                    pairs = arrays["unreadable"].tolist(), arrays["errors"].tolist()
                    return ScanCache(arrays["rows"], dict(zip(*pairs, strict=True)))
        except Exception:  # zipfile and NumPy raise all kinds, and a fresh scan mends them all
            pass
        return ScanCache.of({})
