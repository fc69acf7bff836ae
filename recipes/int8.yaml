# 8-bit weights and activations in every linear layer.
steps:
  - step: int8
