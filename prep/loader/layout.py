"""Decides a batch's size and where each sample goes in it. Touches no pixels.

Padding, stretching, `quad` and both size schedules are only different placements, so each image is
resampled at most once, and its labels go through the placement that was painted.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from prep.loader.deferred import with_draws
from prep.loader.steps import Step
from prep.recipes.training import TrainingSettings
from prep.samples.collate import BatchLayout, Collator, Placement
from prep.samples.order import fractions
from prep.shards.layout import Split
from prep.shards.manifest import Manifest

STRIDE = 32
FILL = 114

# Darknet's `random=1`.
_SIZES = range(320, 608 + 1, STRIDE)
_STEPS_PER_SIZE = 10
_CLOSING_STEPS = 200

Size = tuple[int, int]  # width, height


@dataclass(frozen=True, kw_only=True)
class BatchPlanner:
    """All that decides what a loader's batches hold, and how they are laid out."""

    manifest: Manifest
    settings: TrainingSettings
    split: Split
    global_batch: int
    rank_batch: int  # the most samples that this rank has in a whole step
    seed: int
    channels_last: bool
    collator: Collator

    def largest_sample_bytes(self) -> int:
        """Returns the most memory that a train sample can take in a batch."""
        side = max(self.settings.width, self.settings.height)
        if self.settings.multi_scale:
            side = 3 * side // 2 + STRIDE
        return 3 * _round_up(_SIZES[-1] if self.settings.batching.random_size else side) ** 2

    def lay_out(
        self, step: Step, sizes: Sequence[Size], others: Sequence[Size] = ()
    ) -> BatchLayout:
        """Lays out this rank's samples of a step. Padding leaves room for `others` too."""
        layout = self._place(step, sizes, others)
        placements = layout.placements
        if self.split == "train" and any((strengths := self.settings.strengths).values()):
            placements = [
                with_draws(to, strengths, self.seed, step.epoch, step.own[to.sample])
                for to in placements
            ]
        return replace(layout, placements=placements, channels_last=self.channels_last)

    def _place(self, step: Step, sizes: Sequence[Size], others: Sequence[Size]) -> BatchLayout:
        layout = self._fit(sizes, others)
        if self.settings.quad:
            enlarged = [self._draw("quad", step.epoch, first) < 0.5 for first in step.own[::4]]
            layout = _in_fours(layout, enlarged)
        if self.settings.multi_scale:
            return _resized(layout, *self._multi_scale_size(step, layout))
        if self.settings.batching.random_size:
            return _resized(layout, *_scaled_to(layout, self._darknet_side(step)))
        return layout

    def _fit(self, sizes: Sequence[Size], others: Sequence[Size]) -> BatchLayout:
        settings = self.settings
        padded = not settings.batching.stretch if self.split == "val" else settings.batching.rect
        if not padded or not sizes:
            width, height = settings.width, settings.height
            whole = [Placement(number, number, 0, 0, width, height) for number in range(len(sizes))]
            return BatchLayout(len(sizes), width, height, whole)
        margin = STRIDE // 2 if self.split == "val" else 0
        # A pack's val samples may be stored for a larger size than the training's.
        sizes = [_within(size, settings.width, settings.height) for size in sizes]
        width, height = (
            _round_up(max(sides) + margin) for sides in zip(*sizes, *others, strict=True)
        )
        centred = [
            Placement(number, number, (width - size[0]) // 2, (height - size[1]) // 2, *size)
            for number, size in enumerate(sizes)
        ]
        return BatchLayout(len(sizes), width, height, centred)

    def _multi_scale_size(self, step: Step, layout: BatchLayout) -> Size:
        base = max(self.settings.width, self.settings.height)
        choices = range(base // 2, 3 * base // 2 + STRIDE)
        drawn = choices[int(self._draw("scale", step.epoch, step.positions.start) * len(choices))]
        return _scaled_to(layout, max(STRIDE, drawn // STRIDE * STRIDE))

    def _darknet_side(self, step: Step) -> int:
        per_epoch = -(-self.manifest.epoch_samples // self.global_batch)
        number = step.epoch * per_epoch + step.positions.start // self.global_batch
        drawn_at = number - number % _STEPS_PER_SIZE
        if self.settings.epochs * per_epoch - drawn_at < _CLOSING_STEPS:
            return _SIZES[-1]
        return _SIZES[int(self._draw("size", drawn_at) * len(_SIZES))]

    def _draw(self, *purpose: str | int) -> float:
        return float(fractions(1, self.seed, *purpose)[0])


def _round_up(side: int) -> int:
    return -(-side // STRIDE) * STRIDE


def _scaled_to(layout: BatchLayout, side: int) -> Size:
    """Returns the size of the layout's shape whose longer side is `side`, in whole strides."""
    longer = max(layout.width, layout.height)
    return _round_up(-(-layout.width * side // longer)), _round_up(
        -(-layout.height * side // longer)
    )


def _within(size: Size, width: int, height: int) -> Size:
    w, h = size
    if w <= width and h <= height:
        return size
    return (width, -(-h * width // w)) if w * height >= h * width else (-(-w * height // h), height)


def _in_fours(layout: BatchLayout, enlarged: Sequence[bool]) -> BatchLayout:
    """Each four images become one of doubled sides: the first enlarged, or all four tiled."""
    width, height = layout.width, layout.height
    placements = []
    for old in layout.placements:
        image, corner = divmod(old.image, 4)
        if not enlarged[image]:
            left, top = old.left + corner // 2 * width, old.top + corner % 2 * height
            placements.append(Placement(old.sample, image, left, top, old.width, old.height))
        elif corner == 0:
            doubled = 2 * old.left, 2 * old.top, 2 * old.width, 2 * old.height
            placements.append(Placement(old.sample, image, *doubled))
    return BatchLayout(len(enlarged), 2 * width, 2 * height, placements)


def _resized(layout: BatchLayout, width: int, height: int) -> BatchLayout:
    def span(start: int, length: int, before: int, after: int) -> tuple[int, int]:
        first, last = start * after // before, (start + length) * after // before
        return first, max(1, last - first)

    placements = []
    for old in layout.placements:
        left, new_width = span(old.left, old.width, layout.width, width)
        top, new_height = span(old.top, old.height, layout.height, height)
        placements.append(Placement(old.sample, old.image, left, top, new_width, new_height))
    return BatchLayout(layout.images, width, height, placements)
