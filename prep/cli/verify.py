"""`prep verify`."""

from typing import Annotated

import typer

from prep.cli.console import ConsoleListener
from prep.cli.options import DatasetUrl, RayAddress, Workers
from prep.errors import DamagedError

_FAULTS_SHOWN = 20


def verify(
    url: DatasetUrl,
    repair: Annotated[
        bool, typer.Option("--repair", help="Make damaged and missing shards again.")
    ] = False,
    workers: Workers = None,
    ray_address: RayAddress = None,
) -> None:
    """Read every shard back, and check sizes, counts and checksums."""
    from prep.shards.listing import read_evictions
    from prep.shards.manifest import read_manifest
    from prep.shards.verify import verify as find_faults
    from prep.status.epochs import read_written
    from prep.store import open_store

    store, listener = open_store(url), ConsoleListener()
    manifest = read_manifest(store, checked=True)
    shards, faults = find_faults(store, manifest, listener, read_written(store, manifest))
    for fault in faults[:_FAULTS_SHOWN]:
        listener.note(fault.message)
    if faults and repair:
        from prep.engine.run.missing_shards import repair as make_again

        make_again(store, manifest, faults, listener, workers=workers, ray_address=ray_address)
        shards, faults = find_faults(store, manifest, listener, read_written(store, manifest))
    if faults:
        fix = "Run the `prep run` command that made it again."
        if all(fault.shard or fault.epoch_index for fault in faults):
            fix = "Unless a run is still writing them, add --repair to make them again."
        raise DamagedError(f"{store.url} has missing or damaged files: {len(faults):,}.", fix)
    samples = sum(map(manifest.samples_in, shards))
    print(f"All {samples:,} samples in {len(shards):,} shards are sound.")
    # Under a rolling window, an epoch that is not there is no fault, but it must not go unsaid.
    absent = set(range(manifest.epochs)) - {s.epoch for s in shards if s.split == "train"}
    if absent:
        evicted = len(absent & read_evictions(store))
        print(
            f"Of the rolling window's {manifest.epochs:,} epochs, {len(absent):,} are not stored: "
            f"{evicted:,} evicted, and {len(absent) - evicted:,} still to make."
        )
