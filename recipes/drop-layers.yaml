# Remove the one layer that changes the hidden states least on calibration data.
steps:
  - step: drop-layers
    count: 1
