"""Reads users' images and annotation files, as they are, into one catalog and a report.

`discover_sources` lists the files and chooses a format; `scan_sources` then reads every image.
"""

from prep.sources.discover.discovery import Discovery, discover_sources
from prep.sources.options import SourceOptions, source_name
from prep.sources.scan.report import summary
from prep.sources.scan.scanner import ScanResult, scan_sources

__all__ = [
    "Discovery",
    "ScanResult",
    "SourceOptions",
    "discover_sources",
    "scan_sources",
    "source_name",
    "summary",
]
