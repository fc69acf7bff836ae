# 4-bit NormalFloat weights in every block, by bitsandbytes.
steps:
  - step: nf4
