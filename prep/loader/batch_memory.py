"""The memory that batches are painted into. It is reused once no batch refers to it any more."""

import mmap
import os
import weakref
from collections import deque

import numpy as np
import torch

from prep.images import Pixels
from prep.loader.prefetch import Resources
from prep.loader.transfer import pinned_bytes
from prep.samples.collate import BatchLayout
from prep.samples.pack.system import SharedMemory

_HELD_BEYOND_PREFETCH = 3  # the batch in use, the one before it, and one in hand-over
_FOR_ANY_GPU = 1  # cudaHostRegisterPortable


class BatchBuffers:
    """Allocates batches in this process's own memory, which is pinned if `pin_for` names a GPU."""

    def __init__(self, prefetch: int, pin_for: torch.device | None) -> None:
        # Each buffer, with the array through which a batch may still be using it. A finalizer
        # could hand it back sooner, but would swallow a Ctrl-C that came while it ran.
        self._buffers: deque[tuple[Pixels, weakref.ref[Pixels]]]
        self._buffers = deque(maxlen=prefetch + _HELD_BEYOND_PREFETCH)
        self.pin_for = pin_for

    def allocate(self, layout: BatchLayout) -> tuple[torch.Tensor, Pixels]:
        """Returns the same B×H×W×3 memory as a tensor and an array; either keeps it from reuse."""
        if self.pin_for is not None:
            pinned = pinned_bytes(layout, self.pin_for)
            return pinned, pinned.numpy()
        buffer = self._spare_buffer()
        if buffer is None or len(buffer) < layout.nbytes:
            buffer = np.empty(layout.nbytes, np.uint8)
        pixels = layout.pixels(buffer)
        self._buffers.append((buffer, weakref.ref(pixels)))
        return torch.from_numpy(pixels), pixels

    def _spare_buffer(self) -> Pixels | None:
        """Takes a buffer that no batch uses any more. A new one costs a page fault every 4 KB."""
        for place, (buffer, user) in enumerate(self._buffers):
            if user() is None:
                del self._buffers[place]
                return buffer
        return None


class BatchSlots:
    """Shared memory for workers to paint into, in slots of one batch, which are lent uncopied.

    One thread reserves slots, at most `prefetch` at a time, and another lends or releases them.
    """

    def __init__(self, batch_bytes: int, resources: Resources) -> None:
        prefetch = resources.prefetch
        self._stride = batch_bytes + -batch_bytes % mmap.PAGESIZE
        self._most_lent = prefetch + _HELD_BEYOND_PREFETCH
        slots = self._most_lent + prefetch
        self.shared = SharedMemory.create(slots * self._stride)
        self._memory = np.frombuffer(self.shared.map(), np.uint8)
        self._is_reserved = [False] * slots
        self._users: dict[int, weakref.ref[Pixels]] = {}  # the array that each slot was lent as
        self._forked: dict[int, Pixels] = {}
        self._copies = BatchBuffers(prefetch, resources.pin_for)
        # We wait for our own copies to a GPU, so they may read a slot. A caller's may not.
        self._gpu = resources.device if resources.device.type == "cuda" else None
        self._may_lend = resources.pin_for is None or self._gpu is not None
        self._pinned: dict[int, bool] = {}  # by address: whether pinning the slot succeeded
        _all_slots.add(self)

    def reserve(self) -> int:
        """Returns the offset of a free slot: the lowest, so that the others take no memory."""
        reserved = list(self._is_reserved)  # first, as a slot is lent before it is released
        lent = self._lent()
        slot = next(n for n, is_taken in enumerate(reserved) if not is_taken and n not in lent)
        self._is_reserved[slot] = True
        self._pin(self._memory.ctypes.data + slot * self._stride)
        return slot * self._stride

    def release(self, offset: int) -> None:
        self._is_reserved[offset // self._stride] = False

    def pixels(self, offset: int, layout: BatchLayout) -> Pixels:
        return layout.pixels(self._memory[offset : offset + self._stride])

    def lend(self, offset: int, layout: BatchLayout) -> torch.Tensor:
        """Returns a slot's pixels, which are the caller's to keep. Past a few, they are copies."""
        pixels = self.pixels(offset, layout)
        if self._may_lend and len(self._lent()) < self._most_lent:
            self._users[offset // self._stride] = weakref.ref(pixels)
            return torch.from_numpy(pixels)
        tensor, copy = self._copies.allocate(layout)
        copy[...] = pixels  # torch's own copy would wake all of its threads
        return tensor

    def keep_lent(self) -> None:
        """Never reuses the slots that are now lent, since a forked child may go on reading them."""
        self._forked |= self._lent()

    def close(self) -> None:
        for address in filter(self._pinned.get, self._pinned):
            with torch.cuda.device(self._gpu):
                torch.cuda.cudart().cudaHostUnregister(address)
        self.shared.close()

    def _pin(self, address: int) -> None:
        """Lets the GPU read a slot by itself. If that is refused, the driver copies it instead.

        This thread must launch no kernel, since CUDA would raise the refusal there.
        """
        if self._gpu is not None and address not in self._pinned:
            with torch.cuda.device(self._gpu):
                error = torch.cuda.cudart().cudaHostRegister(address, self._stride, _FOR_ANY_GPU)
            self._pinned[address] = not int(error)

    def _lent(self) -> dict[int, Pixels]:
        arrays = {slot: user() for slot, user in self._users.copy().items()}
        return {slot: array for slot, array in arrays.items() if array is not None}


def _before_fork() -> None:
    for slots in _all_slots:
        slots.keep_lent()


_all_slots: weakref.WeakSet[BatchSlots] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
