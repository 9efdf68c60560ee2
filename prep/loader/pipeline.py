"""Chooses the reader and the painter that suit a dataset and a device, and starts them."""

import importlib
from dataclasses import dataclass, replace
from functools import partial

import torch

from prep.loader.cpu import CpuPainter
from prep.loader.gpu import GpuPainter
from prep.loader.layout import BatchPlanner
from prep.loader.pack import PackOptions, PackPainter
from prep.loader.painter import Painter
from prep.loader.prefetch import Limits, Prefetcher
from prep.loader.reader import Reader
from prep.loader.transfer import gpu_in_use, transfer_to
from prep.samples.order import MEAN_BLOCK
from prep.store import Store


@dataclass(frozen=True, kw_only=True)
class Pipeline:
    """All that a loader needs to start making batches, in any process."""

    store: Store
    device: torch.device
    limits: Limits
    threads: int
    tar_grace: float
    pack: PackOptions | None  # where train samples are made from a pack

    def prefetcher(self, planner: BatchPlanner) -> Prefetcher:
        scattered = self.pack is not None and self.pack.table is not None
        reader = Reader(
            self.store, planner.manifest, planner.split, self.tar_grace, scattered=scattered
        )
        if self.pack and not self.pack.workers:
            # Here, since a fork during an import on another thread leaves that module locked.
            importlib.import_module("prep.samples.pack.renderer")
        painter = partial(self._painter, planner, gpu_in_use(self.device))
        return Prefetcher(reader, painter, transfer_to(self.device), self._limits())

    def _limits(self) -> Limits:
        if self.pack is None:
            return self.limits
        # A pack's step is many reads, so fewer steps keep them all in flight, in less memory.
        steps = -(-self.limits.read_concurrency * MEAN_BLOCK // self.pack.share)
        return replace(self.limits, read_ahead=min(steps, self.limits.read_ahead))

    def _painter(self, planner: BatchPlanner, pin_for: torch.device | None) -> Painter:
        if self.pack:
            return PackPainter(self.pack, planner, pin_for)
        on_cpu = CpuPainter(self.threads, self.limits.prefetch, pin_for)
        if self.device.type == "cuda" and planner.manifest.image_format == "jpg":
            return GpuPainter(self.device, on_cpu)
        return on_cpu
