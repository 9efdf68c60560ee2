"""CPU time of `prep run --like` after 1% of a source's photos change, beside a pack from nothing.

Both are whole commands with `--workers 0`. It fails unless they write the same id and tars.
"""

import argparse
import filecmp
import resource
import subprocess
import tempfile
from pathlib import Path

import cv2

import prep
from benchmarks import peer
from benchmarks.generated import enlarged_photos
from benchmarks.processes import PREP


def cpu_seconds(*arguments: object) -> float:
    def spent() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = spent()
    command = [*PREP, "run", "--workers", "0", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)
    return spent() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=3000)
    parser.add_argument("--side", type=int, default=1280, help="the photos' longer side")
    options = parser.parse_args()
    peer.WORK_DIR.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=peer.WORK_DIR) as scratch:
        source, first, following, fresh = (Path(scratch, name) for name in "abcd")
        photos = enlarged_photos(source, options.images, options.side)
        cpu_seconds("demo", "--defer", "all", "--out", Path(scratch, "compiles"))
        whole = cpu_seconds(source, "--defer", "all", "--out", first)
        for photo in photos[::100]:
            cv2.imwrite(str(photo), 255 - cv2.imread(str(photo)))
        part = cpu_seconds("--like", first, "--out", following)
        cpu_seconds(source, "--defer", "all", "--out", fresh)
        ids = [prep.open(out).manifest.dataset_id for out in (first, following, fresh)]
        tars = [str(tar.relative_to(fresh)) for tar in fresh.rglob("*.tar")]
        equal, *_ = filecmp.cmpfiles(following, fresh, tars, shallow=False)
    print(f"first pack {whole:.1f} s of CPU; next {part:.1f} s, or {part / whole:.0%} of that")
    print(f"{len(equal)} of {len(tars)} tars equal those of a pack from nothing")
    if equal != tars or not ids[0] != ids[1] == ids[2]:
        raise SystemExit(f"The packs differ. Their ids are {ids}.")


if __name__ == "__main__":
    main()
