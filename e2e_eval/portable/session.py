"""A graph's file, opened in onnxruntime."""

from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime

_SLOWER_FUSED = ["SkipLayerNormFusion"]  # On a CPU it takes twice as long as its two parts.
# y = MatMulInteger(x: uint8[8, 64], w: int8[64, 64]), serialized, since an export runs without `onnx`.
_PRODUCT = bytes.fromhex(
    "08073a5c0a180a01780a0177120179220d4d61744d756c496e74656765721201675a130a0178120e0a0c080212080a020808"
    "0a0208405a130a0177120e0a0c080312080a0208400a02084062130a0179120e0a0c080612080a0208080a02084042040a00"
    "100a"
)


@cache
def products_overflow() -> bool:
    """Without VNNI, x86 adds pairs of 8-bit products in 16 bits, and full-range weights saturate them."""
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(_PRODUCT, options, providers=["CPUExecutionProvider"])
    (found,) = session.run(None, {"x": np.full((8, 64), 255, np.uint8), "w": np.full((64, 64), 127, np.int8)})
    return bool((found != 255 * 127 * 64).any())


class Session(onnxruntime.InferenceSession):
    def __init__(self, path: Path, threads: int, exact: bool = False) -> None:
        """With `exact`, a processor on which 8-bit products would overflow takes slower ones that do not."""
        onnxruntime.disable_telemetry_events()  # The program may have imported it before this package.
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # Between runs the cores belong to the caller, or to another session.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # onnxruntime would take the slower products even where the fast ones are exact.
        options.add_session_config_entry("session.x64quantprecision", str(int(exact and products_overflow())))
        super().__init__(
            str(path), options, providers=["CPUExecutionProvider"], disabled_optimizers=_SLOWER_FUSED
        )
        self.path = path
        self.input_shapes = {each.name: each.shape for each in self.get_inputs()}
        self.output_names = [each.name for each in self.get_outputs()]
