"""The optimisation step, with its schedule and the running average of the weights."""

import contextlib
import copy
import inspect
import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from prep.errors import PrepError
from prep.loader import Batch
from trainer.model.loss import PARTS, summed_loss
from trainer.model.network import Detector
from trainer.model.targets import Targets, ignored_of, targets_of
from trainer.train.options import Hyperparameters, Precision
from trainer.train.ranks import Ranks

_FINAL_RATE = 0.02  # of the peak
_MOST_WARMUP = 0.08  # of the training
_MAX_GRADIENT_NORM = 10.0
_SMALLEST_EMA_WEIGHT = 1e-4
_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}

DIVERGED = PrepError(
    "The training diverged: its loss or weights are no longer finite. Nothing was overwritten.",
    "Go on with --resume and a lower --lr, or with --precision fp32.",
)


def learning_rate(settings: Hyperparameters, epoch_samples: int, seen: int) -> float:
    """The learning rate once `seen` samples are consumed: a linear warm-up, then a linear decay.

    It follows samples and not steps, so a resume with another batch size carries on the curve.
    """
    total = settings.epochs * epoch_samples
    warmup = min(settings.warmup_steps * settings.batch_size, _MOST_WARMUP * total)
    if seen < warmup:
        return settings.lr * seen / warmup
    return settings.lr * (1 - (1 - _FINAL_RATE) * (seen - warmup) / (total - warmup))


class Learner:
    """The model, its optimizer, and the exponential moving average (EMA) of its weights."""

    def __init__(
        self,
        model: Detector,
        ranks: Ranks,
        *,
        weight_decay: float = Hyperparameters.weight_decay,
        precision: Precision = "auto",
        compile: bool = False,
        accumulate: int = 1,
    ) -> None:
        device = ranks.device
        self.model = model.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.precision = _resolve_precision(precision, device)
        self.steps = 0
        self._ranks, self._accumulate = ranks, accumulate
        self._ddp = _ddp(self.model, device) if ranks.size > 1 else None
        self._forward: Any = self._ddp or self.model
        if compile:
            self._forward = torch.compile(self._forward)
        self.ema: Detector = copy.deepcopy(self.model).eval().requires_grad_(False)
        self._parameters = list(self.model.parameters())
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self._parameters if p.ndim > 1], "weight_decay": weight_decay},
            {"params": [p for p in self._parameters if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self._optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
        self._scaler = torch.amp.GradScaler(
            device.type, init_scale=256.0, enabled=self.precision == "fp16"
        )

    def step(self, batch: Batch, rate: float) -> Tensor:
        """Learns from this rank's share of a global batch; returns the loss's global `PARTS`."""
        losses = self.compute_gradients(batch)
        nn.utils.clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM)
        for group in self._optimizer.param_groups:
            group["lr"] = rate
        self._scaler.step(self._optimizer)
        self._scaler.update()
        # The average spans about the last tenth of the steps, so it suits any length of training.
        weight = max(9 / (self.steps + 9), _SMALLEST_EMA_WEIGHT)
        with torch.no_grad():
            torch._foreach_lerp_(_floats(self.ema), _floats(self.model), weight)
        self.steps += 1
        return losses

    def compute_gradients(self, batch: Batch) -> Tensor:
        """Backpropagates the global batch's loss, however it is split among ranks and passes."""
        self._optimizer.zero_grad()
        device, dtype = self._ranks.device, _DTYPES[self.precision]
        totals = torch.zeros(len(PARTS) + 1, device=device)
        for images, objects, ignored, last in self._micro_batches(batch):
            with self._ddp.no_sync() if self._ddp and not last else contextlib.nullcontext():
                with torch.autocast(device.type, dtype, enabled=self.precision != "fp32"):
                    predictions = self._forward(images)
                sums, weight = summed_loss(predictions, objects, ignored, *images.shape[2:])
                self._scaler.scale(sums.sum() / batch.global_size).backward()
            totals += torch.cat([sums.detach(), weight[None]])
        # The divisor is known only now, once every pass on every rank has made its assignment.
        self._ranks.all_reduce(totals)
        divisor = totals[-1].clamp(min=1)
        self._scaler.unscale_(self._optimizer)
        gradients = [p.grad for p in self._parameters if p.grad is not None]
        torch._foreach_mul_(gradients, batch.global_size * self._ranks.size / divisor)
        return totals[:-1] / divisor

    def _micro_batches(self, batch: Batch) -> Iterator[tuple[Tensor, Targets, Targets, bool]]:
        objects, ignored, count = targets_of(batch), ignored_of(batch), len(batch.images)
        passes = min(self._accumulate, count)
        if passes <= 1:  # a resume on more ranks can leave one with no sample in its first step
            yield batch.images, objects, ignored, True
            return
        for start, stop in itertools.pairwise(n * count // passes for n in range(passes + 1)):
            part = objects.within(start, stop), ignored.within(start, stop)
            yield batch.images[start:stop], *part, stop == count

    def sync_ema_buffers(self) -> None:
        """Gives every rank the first one's batch-norm statistics, as they are saved."""
        self._ranks.broadcast([b for b in self.ema.buffers() if b.is_floating_point()])

    def is_finite(self) -> bool:
        return math.isfinite(nn.utils.get_total_norm(_floats(self.ema), math.inf).item())

    def state_dict(self) -> dict[str, Any]:
        """Returns the state for a resume, without the EMA, which is a checkpoint's `weights`."""
        return {
            "model": self.model.state_dict(),
            "optimizer": self._optimizer.state_dict()["state"],
            "scaler": self._scaler.state_dict(),
            "steps": self.steps,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self._optimizer.load_state_dict(
            self._optimizer.state_dict() | {"state": state["optimizer"]}
        )
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])
        self.steps = state["steps"]


def _ddp(model: Detector, device: torch.device) -> DistributedDataParallel:
    """Wraps the model in DDP, without syncing buffers: ranks may make unequal numbers of passes."""
    renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    options: dict[str, Any] = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
    return DistributedDataParallel(model, [device] if device.type == "cuda" else None, **options)


def _floats(model: nn.Module) -> list[Tensor]:
    return [t for t in (*model.parameters(), *model.buffers()) if t.is_floating_point()]


def _resolve_precision(precision: Precision, device: torch.device) -> str:
    if device.type != "cuda":
        return "fp32" if precision == "auto" else precision
    has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    if precision == "bf16" and not has_bf16:
        raise PrepError("This GPU has no bf16.", "Give --precision fp16, or leave it out.")
    return ("bf16" if has_bf16 else "fp16") if precision == "auto" else precision
