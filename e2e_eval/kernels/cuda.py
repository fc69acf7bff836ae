"""What the GPU can run."""

from importlib.util import find_spec

import torch

_AMPERE = (8, 0)


def is_ampere_or_later(device: torch.device) -> bool:
    nvidia = device.type == "cuda" and torch.version.cuda is not None
    return nvidia and torch.cuda.get_device_capability(device) >= _AMPERE


def runs_triton(device: torch.device) -> bool:
    return is_ampere_or_later(device) and find_spec("triton") is not None
