"""Process-wide settings that make a training step faster."""

import ctypes
import platform

import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def tune_for(device: torch.device, *, one_size: bool) -> None:
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = one_size  # it searches anew for every shape
    elif platform.libc_ver()[0] == "glibc":
        # By default each step's activations go back to the kernel, and are faulted in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
