# 8-bit floating-point weights and activations, by torchao. Needs a recent CUDA card.
steps:
  - step: torchao
    scheme: fp8
