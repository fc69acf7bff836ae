# Attention's softmax with a cubic in place of exp.
steps:
  - step: approx-softmax
    method: polynomial
