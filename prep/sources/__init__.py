"""Reads users' images and annotation files, as they are, into one catalog and a report.

`discover_sources` lists the files and chooses a format; `scan_sources` then reads every image.
`read_sources` does both in this process.
"""

from prep.sources.discover.discovery import Discovery, discover_sources
from prep.sources.mix import is_mix
from prep.sources.options import SOURCE_FLAGS, SourceOptions, source_name
from prep.sources.scan.report import summary
from prep.sources.scan.scanner import ScanResult, read_sources, scan_sources

__all__ = [
    "SOURCE_FLAGS",
    "Discovery",
    "ScanResult",
    "SourceOptions",
    "discover_sources",
    "is_mix",
    "read_sources",
    "scan_sources",
    "source_name",
    "summary",
]
