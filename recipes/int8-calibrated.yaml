# int8, with activation outliers smoothed on calibration samples.
steps:
  - step: int8
    calibrated: true
