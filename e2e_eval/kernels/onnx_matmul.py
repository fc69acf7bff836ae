"""onnxruntime's low-bit matrix products."""

import numpy as np
import torch

from e2e_eval.kernels.onnx_graph import Graph
from e2e_eval.kernels.quantize import Scheme
from e2e_eval.portable.session import products_overflow as products_overflow

_INT8_ARITHMETIC = 4  # MatMulNBits' `accuracy_level`.
_MIDDLE = np.uint8(128)


def matmul(
    graph: Graph,
    x: str,
    scheme: Scheme,
    width: int,
    codes: torch.Tensor,
    scales: torch.Tensor,
    bias: torch.Tensor | None,
) -> str:
    if scheme.activations == "tensor":
        return graph.op("ms.DynamicQuantizeMatMul", x, codes.T, scales[:, 0], None, bias)
    if scheme.activations == "token":
        # A row of zeros divides to NaN, which becomes some code, and its peak makes the product 0 again.
        peak = graph.op("ReduceMax", graph.op("Abs", x), [-1])
        rows = graph.op("QuantizeLinear", graph.op("Div", x, peak), np.float32(1 / 127), _MIDDLE)
        product = graph.op("ms.MatMulIntegerToFloat", rows, codes.T, peak, scales[:, 0] / 127, _MIDDLE)
        return product if bias is None else graph.op("Add", product, bias)
    unsigned = codes if scheme.bits == 4 else codes.view(torch.uint8) ^ 128
    shape = {"K": width, "N": len(codes), "bits": scheme.bits, "block_size": scheme.block}
    blocks = unsigned.unflatten(1, (scales.shape[1], -1))
    return graph.op(
        "ms.MatMulNBits", x, blocks, scales, None, None, bias, **shape, accuracy_level=_INT8_ARITHMETIC
    )
