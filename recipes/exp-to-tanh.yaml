# Sigmoid, SiLU and GELU through tanh.
steps:
  - step: exp-to-tanh
