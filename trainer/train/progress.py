"""How far a training has got. It is the same on every rank, and checkpoints hold it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import xxhash

from trainer.model.loss import PARTS


def key_sum(keys: Iterable[str]) -> int:
    """Computes a checksum of the samples seen, repeats included, whatever their order or rank."""
    return sum(xxhash.xxh32_intdigest(key.encode()) for key in keys)


@dataclass(kw_only=True)
class EpochProgress:
    """Counters of the epoch under way. They cover all ranks, and add up across resumes."""

    epoch: int = 0
    samples: int = 0
    key_sum: int = 0
    seconds: float = 0.0
    waited: float = 0.0  # of those seconds, for data
    loss_sums: list[float] = field(default_factory=lambda: [0.0] * len(PARTS))  # over samples
    loader: dict[str, Any] | None = None  # its state; None at the start of an epoch

    @property
    def samples_per_second(self) -> float:
        return self.samples / self.seconds if self.seconds else 0.0

    @property
    def waiting_share(self) -> float:
        return min(self.waited / self.seconds, 1.0) if self.seconds else 0.0

    def seen(self, epoch_samples: int) -> int:
        """Counts the samples since the training began."""
        return self.epoch * epoch_samples + self.samples

    def summary(self, with_keypoints: bool) -> dict[str, Any]:
        return {
            "epoch": self.epoch,
            "samples": self.samples,
            "key_sum": self.key_sum,
            "loss": self.losses(with_keypoints),
            "seconds": self.seconds,
            "samples_per_second": self.samples_per_second,
            "waiting_share": self.waiting_share,
        }

    def losses(self, with_keypoints: bool) -> dict[str, float]:
        sums = zip(PARTS, self.loss_sums, strict=True)
        means = {part: total / max(self.samples, 1) for part, total in sums}
        return {part: mean for part, mean in means.items() if with_keypoints or part != "keypoint"}
