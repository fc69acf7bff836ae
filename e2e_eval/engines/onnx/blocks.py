"""Transformer blocks as graph operators."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import groupby
from typing import Any

import torch
from torch import nn

from e2e_eval.engines.onnx.layout import Attention, Block, Stack
from e2e_eval.engines.onnx.positions import MASKED, Rotation, bias_by_distance, length_of, window_bias
from e2e_eval.errors import StepUnavailable
from e2e_eval.kernels.lowbit import QuantizedLinear
from e2e_eval.kernels.onnx_graph import Graph
from e2e_eval.kernels.onnx_matmul import matmul
from e2e_eval.runtime.structure import weight_of

_ACTIVATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "gelu": ("ms.Gelu", {}),
    "gelu_new": ("ms.FastGelu", {}),
    "gelu_pytorch_tanh": ("ms.FastGelu", {}),
    "silu": ("ms.QuickGelu", {"alpha": 1.0}),
    "swish": ("ms.QuickGelu", {"alpha": 1.0}),
    "tanh": ("Tanh", {}),
    "relu": ("Relu", {}),
}


def normalize(graph: Graph, x: str, norm: Any, gain: torch.Tensor | float | None = None) -> str:
    def scaled(tensor: torch.Tensor | None) -> torch.Tensor | None:
        return tensor if gain is None or tensor is None else tensor * gain

    if isinstance(norm, nn.Identity):
        return x if gain is None else graph.op("Mul", x, torch.as_tensor(gain))
    if isinstance(norm, nn.LayerNorm):
        return graph.op("LayerNormalization", x, scaled(norm.weight), scaled(norm.bias), epsilon=norm.eps)
    # Gemma stores its gain less one. What an RMS norm makes of a large constant is its gain, however stored.
    weight = norm(torch.full_like(norm.weight, 2.0**20))
    epsilon = norm.variance_epsilon if hasattr(norm, "variance_epsilon") else norm.eps
    return graph.op("SimplifiedLayerNormalization", x, scaled(weight), epsilon=epsilon)


def project(graph: Graph, x: str, layers: Sequence[Any], norm: Any = None, joined: bool = False) -> list[str]:
    """Each layer's output, or all of them `joined`. Neighbours on one scheme share one matrix product."""
    runs = [list(run) for _, run in groupby(layers, key=_fusion_key)]
    smoothings = [getattr(run[0], "smoothing", None) for run in runs]
    if norm is not None:
        x = normalize(graph, x, norm, smoothings.pop() if len(runs) == 1 else None)  # There it costs nothing.
    outputs = []
    for run, smoothing in zip(runs, smoothings or [None], strict=True):
        product = _product(graph, x if smoothing is None else graph.op("Mul", x, smoothing), run)
        if joined or len(run) == 1:
            outputs.append(product)
        else:
            outputs += graph.ops("Split", len(run), product, [_width(layer) for layer in run], axis=-1)
    return [graph.op("Concat", *outputs, axis=-1)] if joined and len(outputs) > 1 else outputs


def _fusion_key(layer: Any) -> Any:
    if not isinstance(layer, QuantizedLinear):
        return None
    return layer.scheme, None if layer.smoothing is None else layer.smoothing.numpy().tobytes()


def _width(layer: Any) -> int:
    return layer.out_features if isinstance(layer, QuantizedLinear) else len(weight_of(layer))


def _input_width(layer: Any) -> int:
    return layer.in_features if isinstance(layer, QuantizedLinear) else weight_of(layer).shape[1]


def _product(graph: Graph, x: str, layers: Sequence[Any]) -> str:
    def stacked(tensors: list[torch.Tensor]) -> torch.Tensor:
        return torch.cat(tensors) if len(tensors) > 1 else tensors[0]

    first, bias = layers[0], None
    if any(layer.bias is not None for layer in layers):
        bias = stacked([torch.zeros(_width(layer)) if layer.bias is None else layer.bias for layer in layers])
    if isinstance(first, QuantizedLinear):
        codes, scales = (
            stacked([layer.codes for layer in layers]),
            stacked([layer.scales for layer in layers]),
        )
        return matmul(graph, x, first.scheme, first.in_features, codes, scales, bias)
    product = graph.op("ms.FusedMatMul", x, stacked([weight_of(layer) for layer in layers]), transB=1)
    return product if bias is None else graph.op("Add", product, bias)


def activate(graph: Graph, x: str, name: str) -> str:
    if name not in _ACTIVATIONS:
        raise StepUnavailable(f"onnx has no operator for the activation {name}. Leave it out.")
    kind, attributes = _ACTIVATIONS[name]
    return graph.op(kind, x, **attributes)


def residual(
    graph: Graph, stack: Stack, x: str, part: Attention | Block, branch: Callable[[Any], str]
) -> str:
    """`branch` is given the norm to apply first, if the family puts it there."""
    if not stack.norm_first:
        return normalize(graph, graph.op("Add", x, branch(None)), part.norm)
    added = branch(part.norm)
    return graph.op("Add", x, normalize(graph, added, part.output_norm) if part.output_norm else added)


def feed_forward(graph: Graph, stack: Stack, block: Block, x: str) -> str:
    def branch(norm: Any) -> str:
        gate, *up = project(graph, x, block.up, norm)
        if _width(block.up[0]) == 2 * _input_width(block.down):
            gate, *up = graph.ops("Split", 2, gate, axis=-1, num_outputs=2)
        hidden = activate(graph, gate, stack.activation)
        return project(graph, graph.op("Mul", hidden, *up) if up else hidden, [block.down])[0]

    return residual(graph, stack, x, block, branch)


def queries_keys_values(graph: Graph, stack: Stack, attention: Attention, x: str, norm: Any) -> list[str]:
    parts = project(graph, x, attention.inputs, norm)
    if len(parts) == 1:
        widths = [heads * stack.head_size for heads in (stack.heads, stack.key_heads, stack.key_heads)]
        parts = graph.ops("Split", 3, *parts, widths, axis=-1)
    for index, head_norm in enumerate(attention.head_norms):
        heads = graph.op("Reshape", parts[index], [0, 0, -1, stack.head_size])
        parts[index] = graph.op("Reshape", normalize(graph, heads, head_norm), [0, 0, -1])
    return parts


def attend(graph: Graph, stack: Stack, query: str, key: str, value: str, *masks: str | None) -> str:
    """Every query sees every key, but for `masks`: the keys' [batch, length] padding, and an added bias."""
    settings = {"num_heads": stack.heads, "scale": stack.scale, "mask_filter_value": MASKED}
    return graph.op("ms.MultiHeadAttention", query, key, value, None, *masks, **settings)


def attend_by_products(graph: Graph, stack: Stack, query: str, key: str, value: str) -> str:
    """Over keys and values in heads. For one query it takes a third less time than the fused operator."""
    heads = graph.op("Reshape", query, [0, 0, stack.heads, stack.head_size])
    heads = graph.op("Transpose", heads, perm=[0, 2, 1, 3])
    weights = graph.op("Softmax", graph.op("ms.FusedMatMul", heads, key, transB=1, alpha=stack.scale))
    mixed = graph.op("Transpose", graph.op("MatMul", weights, value), perm=[0, 2, 1, 3])
    return graph.op("Reshape", mixed, [0, 0, -1])


def encode(graph: Graph, stack: Stack, x: str, mask: str | None = None, first_only: bool = False) -> str:
    """Bidirectional blocks. With `first_only`, the last works out only the row that a classifier reads."""
    embedded = x

    @cache
    def positions() -> str:
        return graph.op("Range", 0, length_of(graph, embedded), 1)

    @cache
    def bias(window: int | None, first: bool) -> str | None:
        table = stack.bias if window is None else window_bias(window)
        if table is None:
            return None
        return bias_by_distance(graph, table, graph.constant([0]) if first else positions(), positions())

    def self_attend(attention: Attention, x: str, first: bool) -> str:
        def rows(value: str) -> str:
            return graph.op("Slice", value, [0], [1], [1]) if first else value

        def branch(norm: Any) -> str:
            query, key, value = queries_keys_values(graph, stack, attention, x, norm)
            if attention.rotation:
                query, key = (_rotate(graph, stack, part, attention.rotation) for part in (query, key))
            mixed = attend(graph, stack, rows(query), key, value, mask, bias(attention.window, first))
            return project(graph, mixed, [attention.output])[0]

        return residual(graph, stack, rows(x), attention, branch)

    for block in stack.blocks:
        x = self_attend(block.attention, x, first_only and block is stack.blocks[-1])
        x = feed_forward(graph, stack, block, x)
    return x


def _rotate(graph: Graph, stack: Stack, x: str, rotation: Rotation) -> str:
    if rotation.short:
        raise StepUnavailable("onnx has no encoder with `rope_type: longrope`. Leave it out.")
    return graph.op("ms.RotaryEmbedding", x, [0], *rotation.tables(graph), num_heads=stack.heads)
