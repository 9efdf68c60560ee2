"""One Ultralytics training of YOLO11n, whose loader is swapped as it runs."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, count, cycle, islice, repeat
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks import peer
from benchmarks.gpu.loader import EPOCHS, drained_steps
from benchmarks.gpu.timing import CEILING, MOST_WORKERS, Feed, Feeds, Setup, timed_batches

_PREFETCHED_BY_A_WORKER = 4
_RESIDENT_BATCHES = 8


class _TimedLoader:
    """Stands in for the trainer's loader, and ends the process after the last feed."""

    def __init__(self, setup: Setup, feeds: Feeds, replaced: Any) -> None:
        self._batches = timed_batches(setup, "yolo", feeds, warm_steps=_RESIDENT_BATCHES)
        self.dataset, self.num_workers = replaced.dataset, replaced.num_workers

    def __len__(self) -> int:
        return 1_000_000

    def __iter__(self) -> Iterator[dict[str, Any]]:
        yield from self._batches
        raise SystemExit(0)


def arguments(setup: Setup) -> dict[str, Any]:
    return {
        "model": "yolo11n.yaml",
        "imgsz": setup.imgsz,
        "batch": setup.batch_size,
        "nbs": setup.batch_size,
        "device": setup.device,
        "epochs": EPOCHS,
        "close_mosaic": 0,
        "warmup_epochs": 0,
        # The default for a long training works in bfloat16, at seconds a step on most CPUs.
        "optimizer": "auto" if setup.on_gpu else "SGD",
        "val": False,
        "plots": False,
        "deterministic": False,
        "project": setup.path("runs"),
    }


def own_loader(setup: Setup, trainer: Any, dataset: Any, cores: int) -> Feed:
    from ultralytics.data import build_dataloader

    workers = min(cores, MOST_WORKERS)
    loader = build_dataloader(dataset, setup.batch_size, workers, device=trainer.device)
    drained = _PREFETCHED_BY_A_WORKER * workers
    return Feed(chain.from_iterable(repeat(loader)), drained, loader.close)


def our_loader(setup: Setup, dataset: str, cores: int) -> Feed:
    """The loader that a training with the changed import gets."""
    from prep.integrations.ultralytics import ShardTrainer

    ours = {"data": setup.path(dataset), "replay": dataset == "epochs"}
    trainer = ShardTrainer(overrides=arguments(setup) | ours)
    trainer.stride, trainer.args.workers = 32, min(cores, MOST_WORKERS)
    loader = trainer.get_dataloader("", setup.batch_size, rank=-1)

    def batches() -> Iterator[dict[str, Any]]:
        for epoch in count():
            loader.sampler.set_epoch(epoch)
            yield from loader

    return Feed(batches(), drained_steps(dataset), loader.close)


def swap_loader(setup: Setup, trainer: Any) -> None:
    uncached = trainer.train_loader.dataset
    trainer.args.cache = "ram"
    cached = trainer.build_dataset(trainer.data["train"], "train", setup.batch_size)
    first = our_loader(setup, "epochs", MOST_WORKERS)
    resident = list(islice(first.batches, _RESIDENT_BATCHES))
    first.close()
    feeds = {
        CEILING: lambda _: Feed(map(dict, cycle(resident))),  # the trainer edits each dict
        "Its own loader": partial(own_loader, setup, trainer, uncached),
        'Its own loader, cache="ram"': partial(own_loader, setup, trainer, cached),
        "Stored epochs": partial(our_loader, setup, "epochs"),
        "Pack": partial(our_loader, setup, "pack"),
    }
    trainer.train_loader = _TimedLoader(setup, feeds, trainer.train_loader)


def main() -> None:
    setup = Setup.from_command_line()
    peer.keep_offline(Path(setup.path("config")))
    from ultralytics.models.yolo.detect import DetectionTrainer

    trainer = DetectionTrainer(
        overrides=arguments(setup) | {"data": setup.path("source/peer.yaml")}
    )
    trainer.add_callback("on_pretrain_routine_end", partial(swap_loader, setup))
    # Its check of mixed precision downloads a model.
    with mock.patch("ultralytics.engine.trainer.check_amp", return_value=setup.on_gpu):
        trainer.train()


if __name__ == "__main__":
    main()
