# 4-bit weights, rounded with error compensation on calibration samples.
steps:
  - step: int4
    calibrated: true
