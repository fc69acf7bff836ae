# 4-bit floating-point weights in every block, by bitsandbytes.
steps:
  - step: fp4
