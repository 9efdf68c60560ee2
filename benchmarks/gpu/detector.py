"""The step of `prep train`, fed by stored epochs, by a pack and by batches on the device."""

from itertools import cycle, islice

import torch

from benchmarks.gpu.data import CLASSES
from benchmarks.gpu.loader import shard_feed
from benchmarks.gpu.timing import CEILING, Feed, Setup, timed_batches
from trainer.device import choose_device, tune_for
from trainer.model.network import Detector
from trainer.train.learner import Learner
from trainer.train.ranks import Ranks

_RATE = 1e-4
_RESIDENT_BATCHES = 8  # several, since a step's cost depends on the number of objects


def main() -> None:
    setup = Setup.from_command_line()
    device = choose_device(setup.device)
    torch.set_num_threads(1)
    tune_for(device, one_size=True)
    learner = Learner(Detector("n", CLASSES, 0), Ranks(device))
    first = shard_feed(setup, "epochs", setup.device)
    resident = list(islice(first.batches, _RESIDENT_BATCHES))
    first.close()
    feeds = {
        CEILING: lambda _: Feed(cycle(resident)),
        "Stored epochs": lambda _: shard_feed(setup, "epochs", setup.device),
        "Pack": lambda _: shard_feed(setup, "pack", setup.device),
    }
    for batch in timed_batches(setup, "detector", feeds, warm_steps=_RESIDENT_BATCHES):
        learner.step(batch, _RATE)


if __name__ == "__main__":
    main()
