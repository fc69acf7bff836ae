# 4-bit weights in every linear layer, under CUDA graphs.
steps:
  - step: int4
  - step: fast-decode
