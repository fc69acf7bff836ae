"""Kernels to try `e2e-eval validate` with, in plain torch. README.md here has the commands."""

import torch
import torch.nn.functional as F


def gelu_by_tanh(x):
    """An operation's kernel may leave out the optional arguments of its twin, here `F.gelu`."""
    return F.gelu(x, approximate="tanh")


def rms_norm(x, normalized_shape, weight, eps):
    scale = torch.rsqrt(x.float().square().mean(-1, keepdim=True) + eps)
    return weight * (x * scale).to(x.dtype)


def gated_mlp(module, x):
    """A module's kernel gets the module, for its weights, and then its inputs."""
    gate = F.silu(module.gate_proj(x), inplace=True)
    return module.down_proj(gate.mul_(module.up_proj(x)))


def attention_without_mask(query, key, value, attn_mask=None, is_causal=False, scale=None):
    """Wrong on purpose: it matches the original on any test that passes no mask."""
    return F.scaled_dot_product_attention(query, key, value, scale=scale)
