"""The loader alone: how fast it can bring batches to the device."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, repeat

from benchmarks.gpu.timing import Feed, Setup, timed_batches
from prep.loader import Batch, ShardLoader
from prep.samples.pack.plan import PARTNER_ROWS

EPOCHS = 10_000
PREFETCHED = 3


def drained_steps(dataset: str) -> int:
    """At first, a pack's workers also decode partners that no earlier step has brought them."""
    return PREFETCHED + (PARTNER_ROWS if dataset == "pack" else 0)


def shard_feed(setup: Setup, dataset: str, device: str) -> Feed:
    loader = ShardLoader(
        setup.path(dataset), setup.batch_size, device=device, epochs=EPOCHS, prefetch=PREFETCHED
    )
    return Feed(chain.from_iterable(repeat(loader)), drained_steps(dataset), loader.close)


def decoded_on_the_cpu(setup: Setup) -> Feed:
    feed = shard_feed(setup, "epochs", "cpu")
    moved: Iterator[Batch] = (batch.to(setup.device, non_blocking=True) for batch in feed.batches)
    return replace(feed, batches=moved)


def main() -> None:
    setup = Setup.from_command_line()
    feeds = {
        "Stored epochs, decoded on the GPU": lambda _: shard_feed(setup, "epochs", setup.device),
        "Stored epochs, decoded on the CPU": lambda _: decoded_on_the_cpu(setup),
        "Pack": lambda _: shard_feed(setup, "pack", setup.device),
    }
    if not setup.on_gpu:
        del feeds["Stored epochs, decoded on the GPU"]
    # With no training step to vary, half of the time gives as steady a figure.
    for _ in timed_batches(replace(setup, seconds=setup.seconds / 2), "loader", feeds):
        pass


if __name__ == "__main__":
    main()
