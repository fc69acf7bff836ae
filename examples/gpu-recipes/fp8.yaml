# torchao's fp8 weights and activations in every block, under CUDA graphs.
steps:
  - step: torchao
    scheme: fp8
  - step: fast-decode
