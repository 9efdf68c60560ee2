"""Chooses the range of values from which a source's high-bit-depth images map to 8 bits."""

import math
from collections import defaultdict
from collections.abc import Sequence

from prep.images import PixelRange, ValueSpan
from prep.sources.discover.discovery import Discovery
from prep.sources.problems import Problem
from prep.sources.scan.task import ScanTaskResult
from prep.units import counted

_FULL = (0.0, 65535.0)
_MAX_SENSOR_BITS = 14  # values that need more are taken to fill their 16 bits
_NARROW = 1 / 4  # of the range; thermal images often use less


def set_pixel_ranges(discovery: Discovery, results: list[ScanTaskResult]) -> list[Problem]:
    """Gives every high-bit-depth image its source's range, and returns notes that state it."""
    sources, groups = discovery.sources, defaultdict[int, list[ScanTaskResult]](list)
    for result in results:
        if result.spans:  # a separate val source follows its train, or scores would mean little
            member = sources[result.root].member
            groups[0 if discovery.mix.members[member].is_val else member].append(result)
    problems = []
    for root, group in groups.items():
        spans = [span for result in group for span in result.spans.values()]
        chosen = sources[root].options.pixel_range or choose_range(spans)
        for result in group:
            for row in result.spans:
                result.table.pixel_ranges[row] = chosen
        if message := describe_range(spans, chosen):
            problems.append(Problem("pixel-range", message, sources[root].show()))
    if not groups and any(source.options.pixel_range for source in sources):
        message = "there are none, so --pixel-range does nothing"
        problems.append(Problem("pixel-range", message, "."))
    return problems


def choose_range(spans: Sequence[ValueSpan]) -> PixelRange | None:
    """Chooses the pixel range for images with these values; None where they fill 16 bits.

    It ends on a power of two where it can, so that adding images seldom changes it.
    """
    low, high = min(span.low for span in spans), max(span.high for span in spans)
    if low < 0:
        return (low, high) if low < high else (low, 0.0)
    if any(span.is_float for span in spans):
        top = 255.0 if 128 < high <= 255 else 2.0 ** math.ceil(math.log2(high or 1))
    else:
        bits = max(int(high).bit_length(), 1)
        top = 2.0 ** (16 if bits == _MAX_SENSOR_BITS + 1 else bits) - 1
    if 0 < high - low < _NARROW * top:
        return low, high
    is_full = (0, top) == _FULL and not any(span.is_float for span in spans)
    return None if is_full else (0.0, top)


def describe_range(spans: Sequence[ValueSpan], chosen: PixelRange | None) -> str | None:
    """Describes the mapping for the report; None where the default one suits every image."""
    low, high = chosen or _FULL
    dark = sum(span.low < span.high and span.high < low + (high - low) / 16 for span in spans)
    lowest, highest = min(span.low for span in spans), max(span.high for span in spans)
    is_dim = lowest < highest < high / 2
    if not (chosen or dark or is_dim):
        return None
    message = (
        f"values from {lowest:g} to {highest:g} were found in {counted(len(spans), 'image')}, "
        f"and {low:g} to {high:g} is mapped to 8 bits"
    )
    if dark:
        message += f", which leaves {dark:,} nearly black"
    return f"{message}; --pixel-range changes that"
