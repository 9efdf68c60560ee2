"""Fuzzes the parser of a `.cfg`, a shard's index or a manifest, with atheris.

    python -m tests.fuzz.stored cfg -max_total_time=60

Any input must give a `PrepError`, or something that can be used.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import atheris

import prep.catalog  # noqa: F401  NumPy comes first, so that only the parsers are instrumented
from prep.errors import PrepError

with atheris.instrument_imports(include=["prep.recipes", "prep.shards"]):
    from prep.recipes.resolve import resolve
    from prep.shards.index import parse_index
    from prep.shards.layout import ShardId
    from prep.shards.manifest import parse_manifest
    from prep.status.epochs import epoch_from_files
    from prep.status.state import summarise
    from prep.store import Entry
    from tests.recipes.test_settings import CFG

DATASET = Path(__file__).parents[1] / "released/format-1/dataset"
SHARD = ShardId("train", 0, 0)
MANIFEST = parse_manifest((DATASET / "manifest.json").read_bytes(), "")
TAR = memoryview((DATASET / SHARD.tar).read_bytes())


def cfg(data, folder):
    (folder / "a.cfg").write_bytes(data)
    _, settings = resolve(None, str(folder / "a.cfg"), {}, None, lambda message: None)
    assert settings.width > 0


def index(data, folder):
    parsed = parse_index(data, MANIFEST, SHARD, "")
    assert len(list(parsed.checked(TAR, 0, len(parsed.samples), ""))) == MANIFEST.samples_in(SHARD)


def manifest(data, folder):
    parsed = parse_manifest(data, "")
    files = [Entry(key, 1, 0, "") for key in (SHARD.tar, SHARD.index)]
    epochs = {("train", 0): epoch_from_files(parsed, ("train", 0), files)}
    assert summarise(parsed, epochs, None, None).shards_done == 1
    assert 0 <= parsed.stored_epoch(1, 2) < parsed.epochs


SEEDS = {
    cfg: CFG.encode(),
    index: (DATASET / SHARD.index).read_bytes(),
    manifest: (DATASET / "manifest.json").read_bytes(),
}


def main():
    [target] = (target for target in SEEDS if target.__name__ == sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        corpus = Path(scratch, "corpus")
        corpus.mkdir()
        (corpus / "seed").write_bytes(SEEDS[target])

        def one_input(data):
            with contextlib.suppress(PrepError):
                target(data, Path(scratch))

        atheris.Setup([sys.argv[0], str(corpus), *sys.argv[2:]], one_input)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
