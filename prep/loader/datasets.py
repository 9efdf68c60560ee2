"""The two kinds of dataset that a loader reads: `StoredEpochs` and `Pack`."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from prep.errors import PrepError
from prep.loader.decode import DecodingPainter
from prep.loader.deferred import deferred_strengths
from prep.loader.gpu import GpuPainter
from prep.loader.layout import BatchPlanner
from prep.loader.pack import PackPainter
from prep.loader.prefetch import Prefetcher, Resources
from prep.loader.reader import Reader
from prep.recipes.recipe import Batching, Warn
from prep.recipes.settings import split_imgsz
from prep.recipes.training import TrainingSettings
from prep.samples.order import MEAN_BLOCK, Order, shuffled_order
from prep.samples.pack import settings as pack_settings
from prep.samples.pack.cache import decoding_key
from prep.samples.pack.plan import sampler_table
from prep.samples.pack.settings import Flags
from prep.shards.manifest import Manifest, read_manifest
from prep.store import Store


class TrainingData(ABC):
    """A dataset as a training reads it. Both kinds store finished val samples."""

    def __init__(self, store: Store, manifest: Manifest) -> None:
        self.store, self.manifest = store, manifest

    @abstractmethod
    def resolve(self, augment: Mapping[str, Any], epochs: int, warn: Warn) -> TrainingSettings:
        """Checks a training's choices, and fills in the rest from the dataset."""

    @abstractmethod
    def augment_from_flags(
        self, before: Mapping[str, Any], flags: Flags, warn: Warn
    ) -> dict[str, Any]:
        """Puts a command's flags on top of an earlier `augment`."""

    @abstractmethod
    def order(self, planner: BatchPlanner, epoch: int) -> Order:
        """Returns the order in which a training's epoch reads the train split."""

    @abstractmethod
    def lengthened(self, settings: TrainingSettings, epoch: int) -> TrainingSettings:
        """Lets a training of no stated length reach `epoch`, if the dataset can serve it."""

    def warnings(self, settings: TrainingSettings) -> Iterator[str]:
        """Says what a user would not expect of a training of this length."""
        return iter(())

    def footprint(self, settings: TrainingSettings) -> object:
        """Returns the part of the settings that a running prefetcher cannot follow a change of."""
        return None

    def as_trained(self, settings: TrainingSettings) -> Manifest:
        """Returns the manifest with the size and the classes that a training's batches have."""
        return self.manifest

    def prefetcher(self, planner: BatchPlanner, resources: Resources) -> Prefetcher:
        """Prepares the threads that make the planner's batches."""
        uses_gpu = (
            resources.device.type == "cuda"
            and self.manifest.image_format == "jpg"
            and resources.decoder != "cpu"
            # The two decoders' pixels differ a little, so a race must not choose between them.
            and (resources.decoder == "gpu" or not torch.are_deterministic_algorithms_enabled())
        )
        painter = partial(GpuPainter if uses_gpu else DecodingPainter, resources)
        reader = Reader(self.store, self.manifest, planner.split, resources.tar_grace)
        return Prefetcher(reader, painter, resources, read_ahead=resources.read_concurrency)


class StoredEpochs(TrainingData):
    """Finished samples, to which a training can only add the steps that were deferred."""

    def resolve(self, augment: Mapping[str, Any], epochs: int, warn: Warn) -> TrainingSettings:
        stored, strengths = self.manifest, deferred_strengths(self.manifest, augment)
        return TrainingSettings(
            epochs=epochs,
            width=stored.width,
            height=stored.height,
            batching=Batching(
                stretch=stored.fit == "stretch", rect=stored.rect, random_size=stored.random_size
            ),
            augment={key: strengths[key] for key in augment},
            strengths=strengths,
        )

    def augment_from_flags(
        self, before: Mapping[str, Any], flags: Flags, warn: Warn
    ) -> dict[str, Any]:
        size = {"width": self.manifest.width, "height": self.manifest.height}
        differs = {
            "hyp": flags.hyp is not None,
            "recipe": flags.recipe not in (None, self.manifest.settings.get("recipe")),
            "imgsz": flags.imgsz is not None and split_imgsz(flags.imgsz, "--imgsz") != size,
        }
        for flag in differs:
            if differs[flag]:
                raise PrepError(
                    f"--{flag} cannot take effect: {self.store.url} holds stored epochs.",
                    "Leave it out, or train from a pack, which `prep pack` makes.",
                )
        return {**before, **flags.values}

    def order(self, planner: BatchPlanner, epoch: int) -> Order:
        stored = self.manifest.stored_epoch(epoch, planner.settings.epochs)
        if stored < (self.manifest.mosaic_until or self.manifest.epochs) <= epoch:  # a replay
            batch = planner.global_batch if self.manifest.rect else None
            return shuffled_order(stored, planner.seed, epoch, batch)
        return Order(stored, None, None)

    def lengthened(self, settings: TrainingSettings, epoch: int) -> TrainingSettings:
        latest = read_manifest(self.store)  # a later run may have added epochs
        if latest.dataset_id == self.manifest.dataset_id:
            self.manifest = latest
        return replace(settings, epochs=self.manifest.epochs)

    def warnings(self, settings: TrainingSettings) -> Iterator[str]:
        stored, epochs = self.manifest, settings.epochs
        if epochs > stored.epochs:
            pixels = "fresh deferred steps" if stored.deferred else "the same pixels"
            yield (
                f"{self.store.url} stores {stored.epochs} of the {epochs} epochs. The rest are "
                f"replays, in fresh orders and with {pixels}."
            )
        if epochs <= (closing := stored.epochs - (stored.mosaic_until or stored.epochs)):
            yield (
                f"A training ends on the dataset's {closing} epochs without mosaic, so one of "
                f"{epochs} will see no mosaic."
            )


class Pack(TrainingData):
    """The source's images, from which workers make samples with any settings."""

    def resolve(self, augment: Mapping[str, Any], epochs: int, warn: Warn) -> TrainingSettings:
        return pack_settings.training_settings(self.store.url, self.manifest, augment, epochs, warn)

    def augment_from_flags(
        self, before: Mapping[str, Any], flags: Flags, warn: Warn
    ) -> dict[str, Any]:
        return pack_settings.augment_from_flags(self.manifest, before, flags, warn)

    def order(self, planner: BatchPlanner, epoch: int) -> Order:
        batch = planner.global_batch if planner.settings.batching.rect else None
        return shuffled_order(0, planner.seed, epoch, batch)

    def lengthened(self, settings: TrainingSettings, epoch: int) -> TrainingSettings:
        if settings.mosaic_until is not None or settings.batching.random_size:
            return settings  # its schedule has ended
        return replace(settings, epochs=epoch + self.manifest.training_epochs)

    def footprint(self, settings: TrainingSettings) -> object:
        spec = pack_settings.sample_spec(self.manifest, settings)
        return decoding_key(spec), spec.sampler, settings.batching

    def as_trained(self, settings: TrainingSettings) -> Manifest:
        shape = pack_settings.sample_spec(self.manifest, settings).shape_fields()
        view = replace(
            self.manifest, settings=self.manifest.settings | settings.recorded(), **shape
        )
        return view.as_one_class() if settings.single_cls else view

    def prefetcher(self, planner: BatchPlanner, resources: Resources) -> Prefetcher:
        if planner.split == "val":
            return super().prefetcher(planner, resources)
        if not resources.workers:
            # Here, since a fork during an import on another thread leaves that module locked.
            importlib.import_module("prep.samples.pack.renderer")
        spec = pack_settings.sample_spec(self.manifest, planner.settings)
        table = sampler_table(self.store, self.manifest, spec)
        reader = Reader(
            self.store, self.manifest, "train", resources.tar_grace, scattered=table is not None
        )
        # A pack's step is many reads, so fewer steps keep them all in flight, in less memory.
        steps = -(-resources.read_concurrency * MEAN_BLOCK // max(planner.rank_batch, MEAN_BLOCK))
        painter = partial(PackPainter, self.store.url, planner, table, resources)
        return Prefetcher(reader, painter, resources, read_ahead=steps)


def training_data(store: Store, manifest: Manifest) -> TrainingData:
    return (Pack if manifest.pack else StoredEpochs)(store, manifest)
