"""`prep train`, `val`, `predict` and `export`. Torch is imported only once a command runs."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from prep.cli.options import parse_pairs
from prep.extras import require_extra
from trainer.train.options import Hyperparameters, Precision, TrainOptions

Weights = Annotated[str, typer.Option(help="A checkpoint of `prep train`: a file or URL.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, or a GPU's number.")]
Confidence = Annotated[float, typer.Option(min=0, max=1, help="Confidence threshold.")]
Iou = Annotated[float, typer.Option(min=0, max=1, help="IoU threshold of non-maximum suppression.")]
_MAX_DET_HELP = "Most detections to keep in an image or a tile."
_ENOUGH = "enough for the densest val image"
MaxDet = Annotated[int | None, typer.Option(min=1, help=_MAX_DET_HELP, show_default=_ENOUGH)]
_CONFIDENCE, _IOU = 0.3, 0.5


def _setting(text: str, default: object, *flags: str, **limits: Any) -> Any:
    """An option that a resume takes from the checkpoint unless it is given."""
    return typer.Option(*flags, help=text, show_default=str(default), **limits)


def train(
    data: Annotated[str, typer.Option(help="The dataset: a folder or URL from `prep run`.")],
    out: Annotated[
        str | None,
        typer.Option(help="Folder or bucket for the results.", show_default="runs/DATASET"),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from OUT/last.pt; start anew if there is none.")
    ] = False,
    weights: Annotated[str | None, typer.Option(help="A checkpoint to fine-tune.")] = None,
    model: Annotated[
        Literal["n", "s", "m"] | None, _setting("Detector size: n, s or m.", Hyperparameters.model)
    ] = None,
    epochs: Annotated[
        int | None,
        _setting(
            "Epochs to train. Past those stored, epochs are replayed.", "the dataset's", min=1
        ),
    ] = None,
    batch_size: Annotated[
        int | None,
        _setting("Samples in a step, over all ranks.", Hyperparameters.batch_size, min=1),
    ] = None,
    lr: Annotated[
        float | None, _setting("AdamW's peak learning rate.", Hyperparameters.lr, min=0)
    ] = None,
    weight_decay: Annotated[
        float | None, _setting("AdamW's weight decay.", Hyperparameters.weight_decay, min=0)
    ] = None,
    warmup_steps: Annotated[
        int | None,
        _setting(
            "Warm-up steps, capped at 8% of the training.", Hyperparameters.warmup_steps, min=0
        ),
    ] = None,
    multi_scale: Annotated[
        bool | None, _setting("Resize each batch by up to 50%.", "no-multi-scale")
    ] = None,
    augment: Annotated[
        list[str] | None,
        _setting(
            "Any setting of a pack's recipe, or the strength of a deferred step; repeatable.",
            "the dataset's",
            "--set",
            metavar="KEY=VALUE",
        ),
    ] = None,
    hyp: Annotated[
        str | None,
        _setting("For a pack: a file of settings, or a preset.", "the pack's", metavar="FILE"),
    ] = None,
    recipe: Annotated[
        str | None, _setting("For a pack: another recipe.", "the pack's", metavar="NAME")
    ] = None,
    imgsz: Annotated[
        str | None,
        _setting("For a pack: a smaller side, or HEIGHT,WIDTH.", "the pack's", metavar="SIZE"),
    ] = None,
    seed: Annotated[
        int | None,
        _setting(
            "Random seed of the initial weights and the loader.",
            Hyperparameters.seed,
            min=0,
            max=2**64 - 1,
        ),
    ] = None,
    max_det: Annotated[int | None, _setting(_MAX_DET_HELP, _ENOUGH, min=1)] = None,
    nproc: Annotated[int, typer.Option(min=1, help="Ranks to start on this machine.")] = 1,
    device: Device = TrainOptions.device,
    precision: Annotated[
        Precision, typer.Option(help="auto is bf16 or fp16 on a GPU, and fp32 on a CPU.")
    ] = TrainOptions.precision,
    compile: Annotated[bool, typer.Option("--compile", help="Use torch.compile.")] = False,
    accumulate: Annotated[
        int, typer.Option(min=1, help="Split each step into this many passes, to save memory.")
    ] = TrainOptions.accumulate,
    val_every: Annotated[
        int, typer.Option(min=1, help="Epochs between scores; the last is always scored.")
    ] = TrainOptions.val_every,
    checkpoint_seconds: Annotated[
        float, typer.Option(min=0, help="Time between checkpoints within an epoch.")
    ] = TrainOptions.checkpoint_seconds,
    timeout: Annotated[
        float, typer.Option(min=0, help="Seconds to wait for a shard that is not written yet.")
    ] = TrainOptions.timeout,
    workers: Annotated[
        int | None,
        typer.Option(
            min=0, help="Worker processes that make a pack's samples.", show_default="one a core"
        ),
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="This training's name in the dataset's status.")
    ] = None,
) -> None:
    """Train a detector from a dataset's shards, even while they are being written."""
    require_extra("train")
    from trainer.train.launch import launch

    settings = {
        "model": model,
        "epochs": epochs,
        "batch_size": batch_size,
        "lr": lr,
        "weight_decay": weight_decay,
        "warmup_steps": warmup_steps,
        "multi_scale": multi_scale,
        "augment": parse_pairs(augment) or None,
        "seed": seed,
        "max_det": max_det,
    }
    options = TrainOptions(
        data=data,
        out=out,
        settings={key: value for key, value in settings.items() if value is not None},
        hyp=hyp,
        recipe=recipe,
        imgsz=imgsz,
        resume=resume,
        weights=weights,
        name=name,
        device=device,
        precision=precision,
        compile=compile,
        accumulate=accumulate,
        val_every=val_every,
        checkpoint_seconds=checkpoint_seconds,
        timeout=timeout,
        workers=workers,
    )
    launch(options, nproc)


def val(
    data: Annotated[str, typer.Option(help="A dataset from `prep run`, or a source.")],
    weights: Weights,
    batch_size: Annotated[int, typer.Option(min=1, help="Images in one forward pass.")] = 16,
    max_det: MaxDet = None,
    device: Device = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="Print the scores as JSON.")] = False,
    split: Annotated[
        Literal["val", "test"], typer.Option(help="A dataset's test split is read from its source.")
    ] = "val",
) -> None:
    """Score a checkpoint on a val or test split, overall and by class."""
    require_extra("train")
    from trainer.evaluate.validate import print_scores, validate

    scores = validate(
        weights, data, batch_size=batch_size, limit=max_det, device=device, split=split
    )
    print_scores(scores, as_json=as_json)


def predict(
    images: Annotated[list[Path], typer.Argument(help="Image files, or folders of them.")],
    weights: Weights,
    out: Annotated[Path, typer.Option(help="Folder for the drawings and predictions.json.")] = Path(
        "runs/predict"
    ),
    conf: Confidence = _CONFIDENCE,
    iou: Iou = _IOU,
    max_det: MaxDet = None,
    imgsz: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE",
            help="The longer side to detect at, or HEIGHT,WIDTH.",
            show_default="as trained",
        ),
    ] = None,
    device: Device = "auto",
) -> None:
    """Draw a checkpoint's boxes and keypoints on images, and write them as JSON."""
    require_extra("train")
    from trainer.evaluate.predict import predict_files

    predict_files(
        images, weights, out, confidence=conf, iou=iou, limit=max_det, size=imgsz, device=device
    )


def export(
    weights: Weights,
    out: Annotated[
        str | None, typer.Option(help="The .onnx file or URL.", show_default="beside the weights")
    ] = None,
    nms: Annotated[
        bool, typer.Option(help="Include non-maximum suppression; the model then takes one image.")
    ] = True,
    conf: Confidence = _CONFIDENCE,
    iou: Iou = _IOU,
    max_det: MaxDet = None,
) -> None:
    """Write a checkpoint as an ONNX model, with its class names."""
    require_extra("export")
    from trainer.model.export import Suppression, export_onnx

    export_onnx(weights, out, Suppression(confidence=conf, iou=iou, limit=max_det) if nms else None)
