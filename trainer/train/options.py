"""The options and hyperparameters of `prep train`. Nothing here imports torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Precision = Literal["auto", "bf16", "fp16", "fp32"]


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    """The settings that shape the trained model. Checkpoints hold them: give new ones defaults."""

    epochs: int
    model: str = "n"
    batch_size: int = 16  # over all ranks
    lr: float = 0.003
    weight_decay: float = 0.02
    warmup_steps: int = 1000
    multi_scale: bool = False
    augment: dict[str, Any] = field(default_factory=dict)  # for the loader: what was deferred
    seed: int = 0
    max_det: int = 100


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """The command line of `prep train`: where and how it runs, which may differ at each resume."""

    data: str
    out: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)  # only those that the user gave
    hyp: str | None = None  # these three join `settings["augment"]`, and need a pack
    recipe: str | None = None
    imgsz: int | str | None = None
    resume: bool = False
    weights: str | None = None
    name: str | None = None
    device: str = "auto"
    precision: Precision = "auto"
    compile: bool = False
    accumulate: int = 1
    val_every: int = 1
    checkpoint_seconds: float = 600.0
    timeout: float = 600.0
    workers: int | None = None
