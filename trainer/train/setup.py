"""Works out what to train, and from which state, from the options, dataset and checkpoint."""

import itertools
import secrets
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import orjson
import torch

from prep.errors import PrepError
from prep.events import Listener
from prep.loader.datasets import training_data
from prep.loader.waiting import await_manifest
from prep.recipes.training import changed_settings
from prep.samples.pack.settings import Flags
from prep.shards.manifest import Manifest, Shrink
from prep.shards.stored_catalog import read_pixel_range
from prep.store import Store, open_store
from trainer.evaluate.scoring import enough_detections
from trainer.model.checkpoint import LAST, METRICS, Checkpoint, parse_checkpoint, read_checkpoint
from trainer.model.network import STRIDES, Detector
from trainer.train.options import Hyperparameters, TrainOptions
from trainer.train.progress import EpochProgress


@dataclass(frozen=True, kw_only=True)
class TrainingSetup:
    """All that a rank needs to start or resume. The first rank resolves it for the others."""

    manifest: Manifest
    settings: Hyperparameters
    out: str
    name: str
    shrink: Shrink = "bilinear"  # as the dataset's val images were shrunk
    pixel_range: list[float] | None = None
    start: Checkpoint | None = None  # the weights to begin with
    learner: dict[str, Any] | None = None  # its state, on a resume
    progress: EpochProgress = field(default_factory=EpochProgress)
    history: list[dict[str, Any]] = field(default_factory=list)  # one entry for each epoch done

    @property
    def keypoints(self) -> int:
        return self.manifest.kpt_shape[0] if self.manifest.kpt_shape else 0


def resolve_setup(options: TrainOptions, listener: Listener) -> TrainingSetup:
    """Chooses between a fresh start and a resume, and refuses options that cannot work."""
    data = open_store(options.data)
    manifest = await_manifest(data, options.timeout)
    out = open_store(options.out) if options.out else _default_out(data, options.resume)
    if out.stat(LAST) is None:
        if options.resume:
            listener.note(f"There is no {out.locate(LAST)} yet: starting from the beginning.")
        setup = _fresh_setup(options, manifest, out, listener)
    elif options.resume:
        setup = _resumed_setup(options, manifest, out, listener)
    else:
        raise PrepError(
            f"{out.url} already holds a training.", "Go on with --resume, or give another --out."
        )
    pixel_range = read_pixel_range(data, manifest)
    setup = replace(setup, shrink=manifest.val_shrink, pixel_range=pixel_range)
    _check(setup, data, listener)
    return setup


def claim_out(options: TrainOptions, setup: TrainingSetup) -> tuple[str, str]:
    """Claims the results folder, or the next default one. Returns its URL and the run's name."""
    out, name = open_store(setup.out), setup.name
    if options.out or setup.learner or (options.resume and _earlier_name(out) == name):
        return out.url, name
    while not out.create(METRICS, orjson.dumps({"name": name})):
        out = _default_out(open_store(options.data), resume=False)
        name = options.name or _new_name(out)
    return out.url, name


def initial_model(setup: TrainingSetup, listener: Listener) -> Detector:
    """Builds a seeded detector, and loads those tensors of the starting weights that fit it."""
    torch.manual_seed(setup.settings.seed)
    model = Detector(setup.settings.model, len(setup.manifest.names), setup.keypoints)
    if setup.start:
        shapes = {key: tensor.shape for key, tensor in model.state_dict().items()}
        fitting = {key: t for key, t in setup.start.weights.items() if shapes.get(key) == t.shape}
        model.load_state_dict(fitting, strict=False)
        if len(fitting) < len(shapes):
            listener.note(
                f"Took {len(fitting)} of {len(shapes)} tensors from the weights; the rest start "
                "anew, for this dataset's classes and keypoints."
            )
    return model


def _default_out(data: Store, resume: bool) -> Store:
    """Finds the first free one of runs/NAME, runs/NAME-2...; on a resume, the last one used."""
    stem = f"runs/{_last_part(data)}"
    latest = None
    for number in itertools.count(1):
        out = open_store(stem if number == 1 else f"{stem}-{number}")
        if not any(out.children()):
            break
        latest = out
    return latest if resume and latest else out


def _last_part(store: Store) -> str:
    return store.url.replace("\\", "/").rstrip("/").rpartition("/")[2]


def _fresh_setup(
    options: TrainOptions, manifest: Manifest, out: Store, listener: Listener
) -> TrainingSetup:
    start = read_checkpoint(options.weights) if options.weights else None
    settings = Hyperparameters(
        epochs=manifest.training_epochs,
        model=start.model if start else Hyperparameters.model,
        max_det=enough_detections(open_store(options.data), manifest),
    )
    name = options.name or _earlier_name(out) or _new_name(out)
    settings = replace(settings, **options.settings)
    settings, manifest = _resolved(options, manifest, settings, {}, listener)
    return TrainingSetup(manifest=manifest, settings=settings, out=out.url, name=name, start=start)


def _resolved(
    options: TrainOptions,
    manifest: Manifest,
    settings: Hyperparameters,
    before: dict[str, Any],
    listener: Listener,
) -> tuple[Hyperparameters, Manifest]:
    """Adds the flags' augmentation to the settings, and its size and classes to the manifest."""
    data = training_data(open_store(options.data), manifest)
    flags = Flags(options.recipe, options.hyp, options.settings.get("augment", {}), options.imgsz)
    augment = data.augment_from_flags(before, flags, listener.warn)
    training = data.resolve(augment, settings.epochs, lambda _: None)  # the loader will warn
    return replace(settings, augment=dict(training.augment)), data.as_trained(training)


def _new_name(out: Store) -> str:
    # Not the path alone, which containers share: two trainers must never share a report.
    return f"{_last_part(out)}-{secrets.token_hex(3)}"


def _earlier_name(out: Store) -> str | None:
    """The report name of an earlier start in `out` that ended before its first checkpoint."""
    try:
        return str(orjson.loads(out.read_if_present(METRICS) or b"")["name"])
    except (ValueError, KeyError, TypeError):
        return None


def _resumed_setup(
    options: TrainOptions, manifest: Manifest, out: Store, listener: Listener
) -> TrainingSetup:
    place = out.locate(LAST)
    start = parse_checkpoint(out.read(LAST), place)
    training = start.training
    if training is None or training["dataset_id"] != manifest.dataset_id:
        fault = "was trained on another dataset" if training else "holds only weights"
        raise PrepError(
            f"{place} {fault}.", "To fine-tune it, give it as --weights, with a new --out."
        )
    before, progress = (
        Hyperparameters(**training["settings"]),
        EpochProgress(**training["position"]),
    )
    settings = replace(before, **options.settings)
    earlier = manifest.settings | before.augment
    settings, manifest = _resolved(options, manifest, settings, before.augment, listener)
    _check_changes(before, settings, progress, manifest, place)
    was, now = (
        {f"--{key.replace('_', '-')}": value for key, value in asdict(each).items()}
        for each in (replace(before, augment={}), replace(settings, augment={}))
    )
    for change in changed_settings(was | earlier, now | settings.augment):
        listener.note(f"{change}.")
    if progress.loader:  # the changes are now named, so the loader need not refuse them
        progress.loader.pop("settings", None)
    if options.name not in (None, training["name"]):
        listener.note(f"This training keeps its name, {training['name']}.")
    if progress.epoch < settings.epochs:
        listener.note(
            f"Resuming in epoch {progress.epoch + 1}, after {progress.samples:,} samples."
        )
    return TrainingSetup(
        manifest=manifest,
        settings=settings,
        out=out.url,
        name=training["name"],
        start=replace(start, training=None),
        learner=training["learner"],
        progress=progress,
        history=training["history"],
    )


def _check_changes(
    before: Hyperparameters,
    now: Hyperparameters,
    progress: EpochProgress,
    manifest: Manifest,
    place: str,
) -> None:
    for key in ("model", "seed"):
        if getattr(now, key) != getattr(before, key):
            raise PrepError(
                f"{place} has --{key} {getattr(before, key)}, which a resume cannot change.",
                f"Leave --{key} out, or start anew with another --out.",
            )
    if progress.epoch + bool(progress.samples) > now.epochs:
        raise PrepError(
            f"{place} is already past the end of epoch {now.epochs}.",
            "Give more --epochs, or leave it out.",
        )
    # The report would let go of stored epochs that the checkpoint still needs.
    if manifest.evicting and any(
        manifest.stored_epoch(epoch, before.epochs) != manifest.stored_epoch(epoch, now.epochs)
        for epoch in range(progress.epoch, min(before.epochs, now.epochs))
    ):
        raise PrepError(
            f"--epochs {now.epochs} would read other stored epochs than the {before.epochs} that "
            "this training began with, and the dataset evicts those that it does not expect.",
            "Leave --epochs out, or run `prep run` again without --evict.",
        )


def _check(setup: TrainingSetup, data: Store, listener: Listener) -> None:
    manifest, settings = setup.manifest, setup.settings
    if setup.start and setup.start.model != settings.model:
        raise PrepError(
            f"The checkpoint is of size {setup.start.model}, and --model is {settings.model}.",
            "Leave --model out.",
        )
    if setup.learner and setup.start and setup.start.names != manifest.names:
        raise PrepError(
            "A resume cannot change single_cls.", "Leave it out, or start anew with another --out."
        )
    # Batch norm needs two cells on the coarsest grid, and --multi-scale halves the size.
    least = (4 if settings.multi_scale else 2) * STRIDES[-1]
    if max(manifest.width, manifest.height) < least:
        raise PrepError(
            f"Samples of {manifest.width}×{manifest.height} are too small for the detector.",
            f"Give an --imgsz of {least} or more, here for a pack, or else to `prep run`.",
        )
    if not manifest.val_samples:
        listener.warn(
            f"{data.url} has no val split, so the only score will be of training samples, at the "
            "end. Make it with --val or --val-fraction for a real one."
        )
