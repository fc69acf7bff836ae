# 4-bit weights in every linear layer.
steps:
  - step: int4
