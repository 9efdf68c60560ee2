"""Gets batches to their device. For a GPU, that happens on a side stream while the step runs."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from prep.loader.batch import Batch
from prep.samples.collate import BatchLayout

# torch hands out its 32 streams in turn. With new ones for each loader, a later val loader of a
# training would share the train loader's, and each would leave its own cache of memory behind.
_idle_streams: defaultdict[torch.device, list[torch.cuda.Stream]] = defaultdict(list)


class SideStream:
    """A CUDA stream that one thread has to itself until `close`."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        try:
            self._stream = _idle_streams[device].pop()
        except IndexError:
            self._stream = torch.cuda.Stream(device, priority=-1)

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Runs the block on the stream, which is idle before and after it. Only this thread waits.

        nvJPEG writes its output without waiting for the stream that the output was allocated on,
        and torch hands out freed memory while kernels on that stream still read it. So the stream
        is drained first. Draining it again makes the result safe on any stream.
        """
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            self._drain()
            try:
                yield
            finally:
                self._drain()

    def close(self) -> None:
        _idle_streams[self.device].append(self._stream)

    def _drain(self) -> None:
        # Unlike the stream's own `synchronize`, this sleeps, and leaves the core to the trainer.
        self._stream.record_event(torch.cuda.Event(blocking=True)).synchronize()


class Transfer:
    """Moves batches to a device that has no streams."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def send(self, batch: Batch) -> Batch:
        """Called ahead of time, on one of the loader's threads."""
        return batch

    def hand_over(self, batch: Batch) -> Batch:
        """Called on the training's own thread, as it takes the batch."""
        return batch if self.device.type == "cpu" else batch.to(self.device)

    def close(self) -> None:
        pass


class CudaTransfer(Transfer):
    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._stream = SideStream(device)

    def send(self, batch: Batch) -> Batch:
        with contextlib.suppress(torch.OutOfMemoryError), self._stream.alone():
            return batch.to(self.device, non_blocking=True)
        return batch  # the running step has the memory, and will have freed it by the hand-over

    def hand_over(self, batch: Batch) -> Batch:
        """Keeps the batch's memory from reuse until the current stream has finished with it."""
        batch = batch if batch.targets.is_cuda else batch.to(self.device)
        stream = torch.cuda.current_stream(self.device)
        # All the polygons are views of one allocation.
        part = next((part for polygon in batch.polygons or () for part in polygon), None)
        for value in (*vars(batch).values(), *batch.converted.values(), part):
            if isinstance(value, Tensor):
                value.record_stream(stream)
        return batch

    def close(self) -> None:
        self._stream.close()


def transfer_to(device: torch.device) -> Transfer:
    return CudaTransfer(device) if device.type == "cuda" else Transfer(device)


def gpu_in_use(device: torch.device) -> torch.device | None:
    """Returns the GPU that batches are bound for, without starting CUDA if it is not in use."""
    if device.type == "cuda":
        return device
    if torch.cuda.is_initialized():
        return torch.device("cuda", torch.cuda.current_device())
    return None


def empty_images(layout: BatchLayout, **options: Any) -> Tensor:
    """Allocates B×3×H×W bytes in the layout's memory format."""
    form = torch.channels_last if layout.channels_last else torch.contiguous_format
    shape = layout.images, 3, layout.height, layout.width
    return torch.empty(shape, dtype=torch.uint8, memory_format=form, **options)


def pinned_bytes(layout: BatchLayout, gpu: torch.device) -> Tensor:
    """Allocates B×H×W×3 in pinned memory, which torch recycles once its copies have ended."""
    with torch.cuda.device(gpu):
        return empty_images(layout, pin_memory=True).permute(0, 2, 3, 1)
