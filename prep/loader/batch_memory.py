"""The shared memory that workers paint batches into, and that batches then use as it is."""

import mmap
import time
import weakref

import torch
from torch import Tensor

from prep.images import Pixels
from prep.loader.transfer import pinned_bytes
from prep.samples.collate import BatchLayout
from prep.samples.pack.memory import mapped_bytes, new_shared_file

_LENT_BEYOND_PREFETCH = 3  # the batch in use, the one before it, and one in hand-over


class BatchMemory:
    """Slots of one batch each. One thread reserves them, and another lends or releases them."""

    def __init__(self, batch_bytes: int, prefetch: int) -> None:
        self._stride = batch_bytes + -batch_bytes % mmap.PAGESIZE
        self._most_lent = prefetch + _LENT_BEYOND_PREFETCH
        slots = self._most_lent + prefetch
        self.file = new_shared_file(slots * self._stride)
        self._memory = mapped_bytes(self.file.fileno())
        self._is_reserved = [False] * slots
        # The array through which a batch may still be using each slot.
        self._users: list[weakref.ref[Pixels] | None] = [None] * slots

    def reserve(self) -> int:
        """The offset of a free slot: the lowest, so that the others take no memory."""
        while True:
            for slot in range(len(self._users)):
                # In this order, as a slot is lent before it is released.
                if not self._is_reserved[slot] and not self._is_lent(slot):
                    self._is_reserved[slot] = True
                    return slot * self._stride
            time.sleep(0.005)  # steps that were dropped are still being painted

    def release(self, offset: int) -> None:
        self._is_reserved[offset // self._stride] = False

    def pixels(self, offset: int, layout: BatchLayout) -> Pixels:
        return layout.pixels(self._memory[offset : offset + self._stride])

    def lend(self, offset: int, layout: BatchLayout, pin_for: torch.device | None) -> Tensor:
        """A slot's pixels, which are the caller's to keep. Past a few, they are copies."""
        pixels = self.pixels(offset, layout)
        if pin_for is not None:
            pinned = pinned_bytes(layout, pin_for)
            pinned.numpy()[...] = pixels  # torch's own copy would wake all of its threads
            return pinned
        if sum(map(self._is_lent, range(len(self._users)))) >= self._most_lent:
            return torch.from_numpy(pixels.copy("K"))
        self._users[offset // self._stride] = weakref.ref(pixels)
        return torch.from_numpy(pixels)

    def _is_lent(self, slot: int) -> bool:
        user = self._users[slot]
        return user is not None and user() is not None
