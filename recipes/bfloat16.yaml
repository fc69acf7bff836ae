# The whole model in bfloat16.
steps:
  - step: dtype
    to: bfloat16
