"""An unpadded convolution is a linear layer over patches of its input."""

import torch


def patches(x: torch.Tensor, kernel: int, stride: int) -> torch.Tensor:
    """[batch, channels, length] -> [batch, patches, kernel * channels]."""
    return x.unfold(2, kernel, stride).permute(0, 2, 3, 1).flatten(2)
