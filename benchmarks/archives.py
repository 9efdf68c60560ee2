"""CPU time of scanning a zip archive, beside that of the folder that it was made from.

Each scan is a new process, so that it reads the archive's directory anew. The two alternate.
"""

import argparse
import statistics
import subprocess
import sys
import zipfile
from pathlib import Path

from benchmarks import generated

SCAN = """
import sys, time
from prep.events import Listener
from prep.sources import SourceOptions, discover_sources, scan_sources
started = time.process_time()
options = SourceOptions(sources=(sys.argv[1],))
found = scan_sources(discover_sources(options, Listener()), Listener())
print(time.process_time() - started, found.catalog.digest())
"""


def zipped(folder: Path) -> Path:
    """The folder with every member deflated, as export tools write them."""
    path, draft = folder.with_suffix(".zip"), folder.with_suffix(".draft")
    if not path.exists():
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
            for file in sorted(folder.rglob("*")):
                archive.write(file, file.relative_to(folder.parent))
        draft.rename(path)
    return path


def scan(source: Path) -> tuple[float, str]:
    """The CPU seconds, without the imports, and the catalog's id."""
    seconds, digest = subprocess.check_output([sys.executable, "-c", SCAN, source]).split()
    return float(seconds), digest.decode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    sources = {
        "1,000 COCO photos": generated.distinct_photos(1000),
        "6,000 thumbnails": generated.thumbnails(6000),
    }
    for title, folder in sources.items():
        archive = zipped(folder)
        pairs = [(scan(folder), scan(archive)) for _ in range(rounds)]
        if any(plain[1] != packed[1] for plain, packed in pairs):
            sys.exit(f"{archive} and its folder gave different catalogs.")
        plain, packed = (statistics.median(pair[side][0] for pair in pairs) for side in (0, 1))
        print(f"{title}: folder {plain:.2f} s, zip {packed:.2f} s, {packed / plain:.2f}×")


if __name__ == "__main__":
    main()
