# torch.compile. Lossless, and slow to build.
steps:
  - step: compile
