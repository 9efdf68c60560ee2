"""Chooses the device to run on, and tunes the process for it."""

import ctypes
import platform
import re

import torch

from prep.errors import PrepError

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def choose_device(name: str, local_rank: int | None = None) -> torch.device:
    """Resolves --device. One of several ranks gives its `local_rank`, and gets that GPU."""
    # The count comes from the driver, so it includes a GPU that this torch cannot use.
    if name == "cpu" or (name == "auto" and not torch.cuda.device_count()):
        return torch.device("cpu")
    match = re.fullmatch(r"auto|cuda|(?:cuda:)?([0-9]+)", name)
    if not match or (match[1] and local_rank is not None):
        raise PrepError(
            f"--device {name} cannot be used" + (" with several ranks." if match else "."),
            "Give auto, cpu, cuda or one GPU's number. For several GPUs, give --nproc and "
            "choose them with CUDA_VISIBLE_DEVICES.",
        )
    index, count = int(match[1] or local_rank or 0), torch.cuda.device_count()
    if index >= count:
        raise PrepError(
            f"GPU {index} is needed, and torch finds {count} GPUs here.",
            "Start one rank for each GPU, or give --device cpu.",
        )
    return _working(torch.device("cuda", index))


def _working(gpu: torch.device) -> torch.device:
    """Runs one kernel, which fails where the driver or the GPU is too old for this torch."""
    try:
        torch.ones(1, device=gpu).add_(1).item()
    except (RuntimeError, AssertionError) as error:
        raise PrepError(
            f"torch {torch.__version__} cannot use GPU {gpu.index}: {str(error).splitlines()[0]}",
            "Update the driver, or install a torch that is built for this driver and GPU. "
            "To do without the GPU, give --device cpu.",
        ) from error
    return gpu


def tune_for(device: torch.device, *, one_size: bool) -> None:
    """Applies the process-wide settings that make a training step faster."""
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = one_size  # it searches anew for every shape
    elif platform.libc_ver()[0] == "glibc":
        # By default each step's activations go back to the kernel, and are faulted in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
