# 4 depths x 6 precisions under onnx: 24 recipes for a six-layer classifier.
only: [onnx]
axes:
  depth:
    - {step: drop-layers, count: 1, method: greedy}
    - {step: drop-layers, count: 2, method: greedy}
    - {step: drop-layers, count: 3, method: greedy}
  precision:
    - {step: int8, activations: block, calibrated: true}
    - {step: int8, activations: token, calibrated: true}
    - {step: int8, activations: tensor, calibrated: true}
    - {step: int8, activations: tensor}
    - {step: int4}
