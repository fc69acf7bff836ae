"""A decoder's whole step as one graph. `portable.stepper` runs it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from e2e_eval.engines.onnx.blocks import (
    attend,
    attend_by_products,
    feed_forward,
    normalize,
    project,
    queries_keys_values,
    residual,
)
from e2e_eval.engines.onnx.layout import Attention, Stack
from e2e_eval.engines.onnx.positions import LONGEST, Rotation, bias_by_distance, length_of
from e2e_eval.engines.onnx.tensors import TensorStepper, array
from e2e_eval.errors import StepUnavailable
from e2e_eval.kernels.onnx_graph import END, Graph
from e2e_eval.portable.stepper import Encode, OnnxStepper, Rescoring


@dataclass(frozen=True)
class Decoder:
    stack: Stack
    embeddings: torch.Tensor
    positions: torch.Tensor | None  # Added to the embeddings.
    norm: Any
    head: Any
    input_scale: float = 1.0  # Of the embeddings, with their positions.
    input_norm: Any = None
    output_scale: float | None = None  # Of what the head reads.
    softcap: float | None = None  # tanh keeps the logits within this.
    padded_source: bool = False  # Whether cross-attention takes a `cross_mask`.

    @property
    def rotations(self) -> list[Rotation]:
        return [block.attention.rotation for block in self.stack.blocks if block.attention.rotation]

    @property
    def longest(self) -> int:
        if self.positions is not None:
            return len(self.positions)
        return min((rotation.longest for rotation in self.rotations), default=LONGEST)


def _cross_kv_names(layer: int) -> tuple[str, str]:
    return f"cross_key_{layer}", f"cross_value_{layer}"


def write_cross_kv(graph: Graph, stack: Stack, encoded: str, norm: Any) -> None:
    """Ends an encoder's graph with the keys and values of each block of the decoder's `stack`."""
    layers = [layer for block in stack.blocks if block.cross for layer in block.cross.inputs[1:]]
    names = [name for index in range(len(stack.blocks)) for name in _cross_kv_names(index)]
    for name, value in zip(names, project(graph, encoded, layers, norm), strict=True):
        heads = graph.op("Reshape", value, [0, 0, stack.heads, stack.head_size])
        graph.output(name, graph.op("Transpose", heads, perm=[0, 2, 1, 3]))


def engine_stepper(decoder: Decoder, threads: int, encode: Encode | None = None) -> TensorStepper:
    head, rescoring = decoder.head, None
    if count := getattr(head, "rescore", 0):
        bias = None if head.bias is None else array(head.bias)
        rescoring = Rescoring(count, array(head.exact), bias, decoder.softcap)
    positions = None if decoder.positions is None else array(decoder.positions)
    session = _Writer(decoder).write().session(threads)
    short = max((rotation.short for rotation in decoder.rotations), default=0)
    return TensorStepper(
        OnnxStepper(session, array(decoder.embeddings), positions, decoder.longest, rescoring, encode, short)
    )


class _Writer:
    def __init__(self, decoder: Decoder) -> None:
        self.decoder, self.stack = decoder, decoder.stack
        self.graph = graph = Graph()
        self.hidden = graph.input("hidden", ["batch", "length", decoder.embeddings.shape[1]])
        self.last_index = graph.input("last_index", ["batch"], np.int32)
        self.total = graph.input("total", [], np.int32)
        self.first_wanted = graph.input("first_wanted", [1], np.int64)
        self.cross_mask = None
        if decoder.padded_source:
            self.cross_mask = graph.input("cross_mask", ["batch", "encoded"], np.int32)

    def write(self) -> Graph:
        graph, decoder, x = self.graph, self.decoder, self.hidden
        _require_attention_fits(decoder)
        if decoder.input_scale != 1:
            x = graph.op("Mul", x, np.float32(decoder.input_scale))
        if decoder.input_norm:
            x = normalize(graph, x, decoder.input_norm)
        for index, block in enumerate(self.stack.blocks):
            x = self._self_attend(block.attention, x, index)
            if block.cross:
                x = self._cross_attend(block.cross, x, index)
            x = feed_forward(graph, self.stack, block, x)
        if decoder.norm:
            x = normalize(graph, x, decoder.norm, decoder.output_scale)
        (logits,) = project(graph, x, [decoder.head])
        if count := getattr(decoder.head, "rescore", 0):
            graph.output("best", graph.ops("TopK", 2, logits, [count], sorted=0)[1], np.int64)
            graph.output("final", x)
        if decoder.softcap:
            cap = np.float32(decoder.softcap)
            logits = graph.op("Mul", graph.op("Tanh", graph.op("Div", logits, cap)), cap)
        graph.output("logits", logits)
        return graph

    def _self_attend(self, attention: Attention, x: str, index: int) -> str:
        graph, stack = self.graph, self.stack

        def wanted(value: str) -> str:
            """Once the last block has cached its keys, only the rows whose logits are wanted go on."""
            last = index == len(stack.blocks) - 1
            return graph.op("Slice", value, self.first_wanted, [END], [1]) if last else value

        def branch(norm: Any) -> str:
            inputs: list[Any]
            if attention.head_norms:
                inputs = queries_keys_values(graph, stack, attention, x, norm)
            else:
                inputs = [*project(graph, x, attention.inputs, norm, joined=True), None, None]
            return project(
                graph, wanted(self._cached_attention(attention, inputs, index)), [attention.output]
            )[0]

        return residual(graph, stack, wanted(x), attention, branch)

    def _cached_attention(self, attention: Attention, inputs: list[Any], index: int) -> str:
        graph, stack, rotation = self.graph, self.stack, attention.rotation
        shape: list[int | str] = ["batch", stack.key_heads, "room", stack.head_size]
        cache = [graph.input(f"cache_{2 * index + part}", shape) for part in (0, 1)]
        mixed, *updated = graph.ops(
            "ms.GroupQueryAttention",
            3,
            *inputs,
            *cache,
            self.last_index,
            self.total,
            *(rotation.tables(graph) if rotation else (None, None)),
            graph.once((rotation, "rows"), lambda: self._table_rows(rotation.short))
            if rotation and rotation.short
            else None,
            self._bias,
            num_heads=stack.heads,
            kv_num_heads=stack.key_heads,
            do_rotary=int(bool(rotation)),
            local_window_size=attention.window or -1,
            scale=stack.scale,
            softcap=stack.softcap,
        )
        for name, value in zip(cache, updated, strict=True):
            graph.output(f"new_{name}", value)
        return mixed

    def _cross_attend(self, cross: Attention, x: str, index: int) -> str:
        graph, stack = self.graph, self.stack
        shape: list[int | str] = ["batch", stack.heads, "encoded", stack.head_size]
        key, value = (graph.input(name, shape) for name in _cross_kv_names(index))

        def branch(norm: Any) -> str:
            (query,) = project(graph, x, cross.inputs[:1], norm)
            if self.cross_mask:
                mixed = attend(graph, stack, query, key, value, self.cross_mask)
            else:
                mixed = attend_by_products(graph, stack, query, key, value)
            return project(graph, mixed, [cross.output])[0]

        return residual(graph, stack, x, cross, branch)

    @cached_property
    def _bias(self) -> str | None:
        if self.stack.bias is None:
            return None
        graph = self.graph
        count = graph.op("CastLike", self.total, np.int64(0))
        queries = graph.op("Range", graph.op("Sub", count, length_of(graph, self.hidden)), count, 1)
        return bias_by_distance(graph, self.stack.bias, queries, graph.op("Range", 0, count, 1))

    def _table_rows(self, short: int) -> str:
        """Each token's row in LongRoPE's two sets of tables."""
        graph = self.graph
        last = graph.op("Unsqueeze", graph.op("CastLike", self.last_index, np.int64(0)), [1])
        back = graph.op("Range", graph.op("Sub", 1, length_of(graph, self.hidden)), 1, 1)
        first_row = graph.op("Where", graph.op("GreaterOrEqual", last, short), short, 0)
        return graph.op("Add", graph.op("Add", last, back), first_row)


def _require_attention_fits(decoder: Decoder) -> None:
    size, turned = decoder.stack.head_size, [2 * each.cosines.shape[1] for each in decoder.rotations]
    if size % (16 if turned else 8) or any(width % 16 for width in turned):
        raise StepUnavailable(
            "onnx needs attention heads, and rotated parts of them, in multiples of 16. Use fast-decode."
        )
