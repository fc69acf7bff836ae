# The model as fused onnxruntime graphs. Lossless.
steps:
  - step: onnx
