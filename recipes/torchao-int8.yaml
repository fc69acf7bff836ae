# 8-bit weights in every block, by torchao.
steps:
  - step: torchao
    scheme: int8
