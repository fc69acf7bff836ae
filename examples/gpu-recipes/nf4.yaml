# bitsandbytes NF4 weights in every block, under CUDA graphs.
steps:
  - step: nf4
  - step: fast-decode
