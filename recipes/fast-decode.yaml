# A lean greedy loop in place of generate. Lossless.
steps:
  - step: fast-decode
